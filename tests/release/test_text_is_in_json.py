"""Each figure that an answer's text shows is a value of its JSON, perhaps in another unit.

A report's calls to `show` give the figures before rounding. Those that it formats itself are read from the text.
"""

import dataclasses
import math
import re
import sys
from contextlib import contextmanager
from importlib import import_module
from numbers import Real

import pytest
from guide_files import diagnose_a_slow_job

import ridgeline
from ridgeline._base import show
from ridgeline._base.files import DATA
from ridgeline._report.render.document import Figure

UNITS = (1, 60, 3600, 1 / 3600, 2**-30, 1e-12, 1e-9, 1e-6, 1e3, 6e4, 2118.88)  # the last two: L/min and CFM
# What a report works out from two or more keys, to spare its reader the arithmetic.
WORKED_OUT = {
    "cluster/accounts.py waits_section": "each of wait_causes_s, over their sum",
    "cluster/queue.py remedies_section": "room.accelerators over a pool's per_node",
    "diagnose/comparisons.py row": "the difference of two columns, and their sums",
    "diagnose/traces.py _devices": "a device's times over its span_s",
    "diagnose/traces.py _host": "the time_s of host_causes, over their sum",
    "diagnose/traces.py _kernels": "time_s over traced.kernel_s",
    "diagnose/traces.py _operators": "time_s over traced.kernel_s",
    "plan/advice.py _pace": "one over a speedup",
    "plan/money.py _cell": "sums of cash_flow",
    "plan/stepped.py delays": "a stage's wall_s over steps",
    "plan/summary.py _hardware": "facility.nodes less nodes",
    "serve/summary.py _facts": "kv_needed_tokens over kv_capacity_tokens; one plus headroom",
    "serve/what_if.py _changes": "a slowdown less one",
    "train/summary.py _batch": "global_batch times seq_len",
    "train/summary.py verdict": "one samples_per_s over another",
}
CHAT = {"rate": 5, "input_tokens": 500, "output_tokens": 100, "simulate": 2000, "full": True}
RUNS = "model,accelerator,accelerators,seq_len,global_batch,step_s\n" + "".join(
    f"gpt2,h100,8,1024,{batch},{batch / 1500}\n" for batch in (128, 256, 512, 1024)
)
QUESTIONS = {
    **{path.stem: ("plan", (), {"example": path.stem, "full": True}) for path in sorted(DATA.glob("examples/*.toml"))},
    "plan, late": ("plan", (), {"example": "deadline", "set": {"requirements.deadline": "1h", "site.wait": "9 days"}}),
    "train": ("train", ("llama-3.1-8b",), {"on": "h100,b200,l40s", "accelerators": 16, "tokens": "1B", "full": True}),
    "train, no fit": ("train", ("llama-3.1-70b",), {"on": "rtx-4090", "accelerators": 1}),
    "train, offload": ("train", ("llama-3.1-8b",), {"on": "h100", "activation_offload": True, "full": True}),
    "serve": ("serve", ("llama-3.1-8b",), CHAT | {"on": "l4,h100", "ttft": "1s", "daily_peak": 2}),
    "serve, assumed": ("serve", ("llama-3.1-8b",), {"rate": 3, "simulate": 2000}),
    "serve, missed": ("serve", ("llama-3.1-8b",), CHAT | {"on": "l4", "tpot": "1ms"}),
    "images": ("serve", ("flux.1-dev",), {"rate": 1, "deadline": "30s", "full": True}),
    "images, missed": ("serve", ("flux.1-dev",), {"rate": 1, "deadline": "10ms"}),
    "memory": ("memory", ("llama-3.1-70b",), {"on": "h100,l4"}),
    "network": ("network", ("all_reduce", "1GiB"), {"on": "h100", "accelerators": 64}),
    "cluster": ("cluster", (), {"full": True}),
    "diagnose": ("diagnose", ("fixed",), {"before": "slow"}),
    "diagnose, watched": ("diagnose", ("run1",), {"before": "run2"}),
    "calibrate": ("calibrate", ("runs.csv",), {}),
    "validate": ("validate", ("runs.csv",), {}),
}
DIGITS = r"\d[\d,]*(?:\.\d+)?"
# Not in a name, nor a change from another row (+5%), a count of rows left out, or the 80% of a range.
FIGURE = re.compile(rf"(?<![\w.,:/+-])(?<!lists ){DIGITS}(?![\w/-]|[.,]\d|% range)")


def leaves(value):
    """With the length of each list."""
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    yield from [value] if members is None else (len(members), *(leaf for each in members for leaf in leaves(each)))


def sentences(part):
    if isinstance(part, str):
        yield part
    elif isinstance(part, list | tuple):
        yield from (text for each in part for text in sentences(each))
    elif dataclasses.is_dataclass(part) and not isinstance(part, Figure):
        yield from sentences(list(vars(part).values()))


@contextmanager
def noting(calls):
    """Of each figure that is formatted: the report's function, the value and the text."""

    def note(frame, event, text):
        if event != "return" or frame.f_globals is not vars(show) or not isinstance(text, str):
            return
        value, caller = next(iter(frame.f_locals.values())), frame.f_back
        if caller.f_globals is vars(show) and caller.f_code.co_name not in ("known", "span"):
            return
        while "_base/" in caller.f_code.co_filename or caller.f_code.co_name.startswith("<"):
            caller = caller.f_back
        if isinstance(value, Real) and value and math.isfinite(value):
            place = caller.f_code.co_filename.rpartition("_report/")[2]
            calls.append((f"{place} {caller.f_code.co_name}", abs(value), text))

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


def missing_from_the_json(result, calls):
    with noting(calls):
        texts = list(sentences(result._document()))
    held = list(leaves(result.to_dict()))
    numbers = {abs(each) for each in held if isinstance(each, int | float)}
    scaled = {number * unit for number in numbers for unit in UNITS}
    rounded = {
        form for each in scaled for form in (float(f"{each:.3g}"), int(each), *(round(each, n) for n in range(4)))
    }
    words = " ".join(each for each in held if isinstance(each, str))
    for place, value, text in set(calls):
        if not (place in WORKED_OUT or value in rounded or any(math.isclose(value, each) for each in scaled)):
            yield place, text
    seen = {each.rstrip(",") for each in re.findall(DIGITS, " ".join([words, *(text for *_, text in calls)]))}
    for text in texts:
        for figure in {each.rstrip(",") for each in FIGURE.findall(text)} - seen:
            value, decimals = float(figure.replace(",", "")), len(figure.partition(".")[2])
            if not any(round(number * unit, decimals) == value for number in numbers for unit in (1, 100, 1e3, 2**-30)):
                yield figure, text


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs.csv").write_text(RUNS)
    diagnose_a_slow_job.write(tmp_path)
    made, api = [], import_module("ridgeline._api.cluster")  # which words its answer at once
    monkeypatch.setattr(api, "cluster_document", noting(made)(api.cluster_document))
    return made


@pytest.mark.parametrize("name", QUESTIONS)
def test_each_figure_of_the_text_is_in_the_json(name, calls):
    command, arguments, keywords = QUESTIONS[name]
    result = getattr(ridgeline, command)(*arguments, **keywords)
    if hasattr(result, "assumed"):
        assert [
            f"{each.what}: {each.value}." if each.value else each.what for each in result.assumed
        ] == result.assumptions
    missing = list(missing_from_the_json(result, calls))
    assert not missing, "\n".join(map(str, missing))


@pytest.mark.parametrize(("key", "figure"), [("bus_bytes_per_s", "GB/s"), ("accelerators", "72")])
def test_a_figure_that_the_json_lacks_is_caught(key, figure, calls, monkeypatch):
    result = ridgeline.network("all_reduce", "1GiB", on="h100", accelerators=72)
    content = {name: value for name, value in result.to_dict().items() if name not in (key, "comparisons", "fabrics")}
    monkeypatch.setattr(type(result), "to_dict", lambda _: content)
    assert [each for each in missing_from_the_json(result, calls) if figure in " ".join(each)]
