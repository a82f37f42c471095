"""The one rule for columns, alone and on each kind of table."""

import csv
import io
import random
import re

import pytest

import ridgeline
from ridgeline._base.errors import InputError
from ridgeline._base.option_table import COLUMN_CHOICES
from ridgeline._base.tables import Column, measures, parse_table, split_count
from ridgeline._evidence.telemetry.gpu import amd_smi, nvidia_csv, rocm_smi
from ridgeline._evidence.telemetry.source import Source
from ridgeline._fit.runs import read_runs, table_warnings
from ridgeline._serving.traffic.request_log import read_log
from ridgeline._spec.prices import choose_prices

COLUMNS = {
    "step_s": Column(("step time", "ms/step"), vague=("time",), measure=measures.SECONDS),
    "seq_len": Column(("sequence length",), likely=[("max length",)], defaulted=True),
    "network_gbps": Column(measure=measures.GIGABITS_PER_S),
    "usd_per_hour": Column(("price",), measure=measures.USD_PER_HOUR),
    "gpu": Column(),
}


def table(text, **chosen):
    return parse_table(text, "t.csv", COLUMNS, chosen=tuple(chosen.items()))


@pytest.mark.parametrize(
    ("heading", "cell", "name", "value"),
    [
        ("Step Time (ms)", "2500", "step_s", 2.5),
        ("train/step_time_ms", "2500", "step_s", 2.5),
        ("summary.stepTimeInSeconds", "2.5", "step_s", 2.5),
        ("step_ms", "2500", "step_s", 2.5),
        ("ms/step", "2500", "step_s", 2.5),
        ("step time [min]", "2", "step_s", 120),
        ("step_s", "26.1 s", "step_s", 26.1),
        ("step_s", "450ms", "step_s", 0.45),
        ("step time", "2,5 s/it", "step_s", 2.5),
        ("Network (GB/s)", "50", "network_gbps", 400),
        ("NETWORK_GBPS", "50", "network_gbps", 50),
        ("price", "$2.49/hr", "usd_per_hour", 2.49),
        ("price", "2.49 USD per hour", "usd_per_hour", 2.49),
        ("Price ($/month)", "$1,460.00", "usd_per_hour", 2),
    ],
)
def test_a_unit_is_honoured(heading, cell, name, value):
    read = table(f'gpu,{heading}\nh100,"{cell}"\n')
    assert (read.numbers(name)[0], read.warnings) == (pytest.approx(value), ())


@pytest.mark.parametrize("heading", ["steps", "_step", "step_time_min", "eval.time", "Price (EUR)", "TFLOPs/GPU"])
def test_a_heading_that_only_looks_known_is_named_and_not_read(heading):
    read = table(f"network_gbps,{heading}\n1,2\n")
    assert read.reading.unread == (heading,)
    assert f"did not read {heading}, and took the default for seq_len" in read.warnings[0]


@pytest.mark.parametrize("cell", ["\u20ac2.49/hr", "2.49 EUR", "$2.49/GPU/hr", "2 kW"])
def test_a_cell_in_another_kind_of_unit_is_refused(cell):
    with pytest.raises(InputError, match="line 2, column price"):
        table(f"gpu,price\nh100,{cell}\n").numbers("usd_per_hour")


@pytest.mark.parametrize(
    ("name", "measure", "heading", "value"),
    [
        ("duration_s", measures.SECONDS, "duration_s", 2),
        ("duration_s", measures.SECONDS, "Duration (s)", 2),
        ("duration_s", measures.SECONDS, "durationMs", 0.002),
        ("duration_s", measures.SECONDS, "DURATIONMS", 0.002),
        ("duration_s", measures.SECONDS, "duration_ns", 2e-9),
        ("warm_s", measures.SECONDS, "warm_s", 2),
        ("menu_sec", measures.SECONDS, "menu_sec", 2),
        ("items", measures.SECONDS, "items", 2),
        ("step_min_s", measures.SECONDS, "step_min_s", 2),
        ("chunk_tokens", measures.ROUGH_TOKENS, "chunk_tokens", 2),
        ("chunk_tokens", measures.ROUGH_TOKENS, "chunk_ktokens", 2000),
        ("peak_tokens_per_s", measures.TOKENS_PER_S, "Peak tokens/s", 2),
    ],
)
def test_a_unit_takes_no_letter_from_the_word_before_it(name, measure, heading, value):
    columns = {name: Column(measure=measure), "gpu": Column()}
    for chosen in ((), ((name, heading),))[: 1 if heading.isupper() else 2]:
        read = parse_table(f"gpu,{heading}\na,2\n", "t.csv", columns, chosen=chosen)
        assert read.numbers(name)[0] == pytest.approx(value)


def test_a_row_of_units():
    read = table("gpu,step time,seq_len,loss\n,[ms],-,nats\nh100,250,8,2\n")
    assert (read.numbers("step_s").tolist(), read.lines.tolist(), read.warnings) == ([0.25], [3], ())
    assert len(table("gpu,step time\nmystery,n/a\n")) == 1


def test_padded_headings_are_not_split_at_their_spaces():
    assert table(" gpu , price (time) , seq_len \na,1,2\n").text("seq_len") == ["2"]


def test_an_empty_column_is_a_default_too():
    assert "did not read ctx" in table("seq_len,ctx\n,8\n").warnings[0]


def test_two_that_could_be_meant():
    with pytest.raises(InputError, match=r"seq_len and Sequence Length could each be .*--column seq_len=seq_len"):
        table("seq_len,Sequence Length\n1,2\n")
    assert table("seq_len,Sequence Length\n1,2\n", seq_len="sequence_length").text("seq_len") == ["2"]
    assert table("seq_len,config.seq_len\n1,1\n,2\n").text("seq_len") == ["1", "2"]
    assert table("step_s,step_ms\n1.5,1500\n").numbers("step_s") == [1.5]
    assert "read seq_len as seq_len, and not max_length" in table("max_length,seq_len\n1,2\n").warnings[0]


def test_by_hand():
    assert table("wall_ms,gpu\n500,a\n", step_s="wall_ms").numbers("step_s") == [0.5]
    assert table("walls,gpu\n500,a\n", step_ms="walls").numbers("step_s") == [0.5]
    assert "names no unit, and is read in s" in table("step time,gpu\n5,a\n").warnings[0]
    assert table("seq_len,gpu\n5,a\n", seq_len="").warnings == ()
    with pytest.raises(InputError, match=r"column: t.csv has no heading 'wal'. Did you mean wall"):
        table("wall,gpu\n5,a\n", step_s="wal")
    with pytest.raises(InputError, match=r"column: 'seq_ln' is no column.*Did you mean seq_len"):
        table("wall,gpu\n5,a\n", seq_ln="wall")
    for typed in ("a=b,c=d, e", ["a = b", "c=d, e"], {"a": "b", "c": "d, e"}, (("a", "b"), ("c", "d, e"))):
        assert COLUMN_CHOICES.read(typed) == (("a", "b"), ("c", "d, e"))


def test_a_count_beside_a_name():
    assert {split_count(cell) for cell in ("8x H100", "8\u00d7H100", "H100 x 8", "H100x8", "H100:8")} == {(8, "H100")}
    assert {split_count(cell)[0] for cell in ("MI300X", "RTX 4090", "rtx4090", "RTX A6000", "RX 7900 XTX")} == {None}


def runs(path):
    _, found, read = read_runs(path)
    return [(run.measured, repr(run.setup), run.error) for run in found], table_warnings(read)


def requests(path):
    log = read_log(path, has_rate=True)
    return repr(log.requests), log.warnings


def prices(path):
    chosen = choose_prices(["h100-sxm", "l4"], path)
    return [chosen.offers[key].usd_per_hour for key in sorted(chosen.offers)], chosen.warnings


def jobs(path):
    result = ridgeline.cluster(path, nodes=2, per_node=4)
    return [result.accelerator_hours, result.wait_s, result.accounts.time_limits], [
        w for w in result.warnings if path.name in w
    ]


# For each column: headings that people use, and its cells. Those after a semicolon are vague.
KINDS = {
    "requests": (requests, {
        "timestamp|arrival_time|startTime|Created At;time": ("2025-06-17 09:00:00.25", "2025-06-17 09:00:03.5"),
        "prompt_tokens|ContextTokens|tokens_prompt|ISL;input": (900, 40),
        "completion_tokens|GeneratedTokens|output length": (70, 300),
    }),
    "prices": (prices, {
        "accelerator|gpu|GPU type": ("h100", "l4"), "count|gpus|num_gpus": (8, 2), "usd_per_hour|price": (24, 1.5),
    }),
    "jobs": (jobs, {
        "submit|submit_time|creationTimestamp": ("2025-06-17 09:00:00", "2025-06-17 09:10:00"),
        "start|started_at|StartTime": ("2025-06-17 09:05:00", "2025-06-17 09:40:00"),
        "duration_s|elapsed_s|Runtime (s)": (600, 7200), "gpus|num_gpus|gpu_count": (4, 1),
        "time_limit_s|timelimit_s": (3600, 14400),
    }),
    "training": (runs, {
        "model|model_name": ("gpt2", "gpt2"), "accelerator|gpu_type": ("h100", "l4"),
        "accelerators|gpus|world_size": (8, 4), "precision|dtype": ("fp16", "fp32"),
        "seq_len|sequence_length|max_seq_len": (512, 256), "tp|tensor_parallel": (2, 4),
        "global_batch|GBS|global_batch_size": (64, 32), "micro_batch|mbs": (2, 4),
        "step_s|step time (s)|s/it": (0.25, 1.5), "sharding|zero_stage": (1, 0),
        "recompute|gradient_checkpointing": ("true", "false"),
    }),
    "serving": (runs, {
        "model": ("gpt2", "gpt2"), "accelerator|GPU": ("h100", "l4"), "engine;backend": ("sglang", "trtllm"),
        "tp|tensor_parallel_size": (2, 4), "concurrency|max_concurrency": (8, 4), "input_tokens|isl": (100, 200),
        "output_tokens|output_len": (10, 20), "ttft_ms|Mean TTFT (ms)": (30, 45),
        "output_tokens_per_s|output_throughput": (900, 400),
    }),
    "collectives": (runs, {
        "operation|collective": ("all_reduce", "all_gather"), "accelerator|gpu": ("h100", "h200"),
        "ranks|num_gpus": (8, 16), "per_node|gpus_per_node": (4, 4), "bytes|message_size;size (B)": (1024, 4096),
        "time_us;latency_us": (25, 60),
    }),
    "vision": (runs, {
        "model": ("resnet-50", "resnet-50"), "accelerator|gpu": ("h100", "l4"), "accelerators|gpus": (2, 4),
        "per_gpu_batch|batch_per_gpu": (64, 32), "micro_batch": (32, 32), "samples_per_s|img/s": (900, 400),
    }),
}  # fmt: skip
STYLES = (str, str.upper, str.title, "config.{}".format, lambda text: text.replace("_", " "), " {} ".format)
STRANGERS = ("time_ms", "latency", "steps", "Name", "date_of_birth", "user.id", "cost", "batch", "tokens", "loss", "n")


def write(path, columns):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(zip(*((heading, *cells) for heading, cells in columns), strict=True))
    path.write_text(buffer.getvalue())
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_renamed_added_and_reordered_columns_give_the_same_result_or_are_named(tmp_path, kind):
    (read, known), path, rng = KINDS[kind], tmp_path / "table.csv", random.Random(0)
    expected, warnings = read(
        write(path, [(re.split("[|;]", headings)[0], cells) for headings, cells in known.items()])
    )
    assert not warnings
    assert "line" not in str([each[-1] for each in expected if isinstance(each, tuple)])  # no run has an error
    same = 0
    for trial in range(40):
        columns = [(rng.choice(re.split("[|;]", headings)), cells) for headings, cells in known.items()]
        place, odd = rng.randrange(len(columns)), []
        if trial % 4 == 1:  # a heading that nobody knows
            odd = [f"field{trial}"]
            columns[place] = (odd[0], columns[place][1])
        elif trial % 4 == 2:  # a second column that could be meant
            cells = columns.pop(place)[1]
            odd = rng.choices(list(known)[place].partition(";")[0].split("|"), k=2)
            columns += [(odd[0], cells), (odd[1], cells[::-1])]
        elif trial % 4 == 3:
            odd = rng.sample(STRANGERS, 3)
            columns += [(heading, (837, 12)) for heading in odd]
        else:
            style = rng.choice(STYLES)
            styled = [style(heading) for heading, _ in columns]
            columns, odd = (
                [(heading, each[1]) for heading, each in zip(styled, columns, strict=True)],
                [each for each in styled if "." in each],
            )
        rng.shuffle(columns)
        try:
            result, messages = read(write(path, columns))
        except InputError as error:
            result, messages = None, [str(error)]
        same += result == expected
        assert result == expected or any(re.search(re.escape(each), " ".join(messages)) for each in odd), columns
    assert same >= 15


MONITORS = {
    "nvidia-smi": {"index": (0, 1), "utilization.gpu [%]": ("97 %", "12 %"), "power.draw [W]": ("650.5 W", "90.25 W"),
                   "temperature.gpu": (71, 40), "clocks.current.sm [MHz]": ("1980 MHz", "345 MHz")},
    "amd-smi": {"gpu": (0, 1), "power_usage": (644, 130), "hotspot_temperature": (74, 41), "gfx": (98, 3)},
    "rocm-smi": {"device": ("card0", "card1"), "GPU use (%)": (99, 2), "Temperature (Sensor junction) (C)": (70, 38),
                 "Average Graphics Package Power (W)": (540, 95)},
}  # fmt: skip


@pytest.mark.parametrize("tool", MONITORS)
def test_a_monitors_columns_give_the_same_readings_or_are_named(tmp_path, tool):
    form = {"nvidia-smi": nvidia_csv.FORMAT, "amd-smi": amd_smi.CSV, "rocm-smi": rocm_smi.CSV}[tool]

    def read(columns):
        source = Source("gpus.csv", write(tmp_path / "gpus.csv", columns).read_text())
        try:
            return form.read(source).gpus, source.warnings
        except InputError as error:
            return None, [str(error)]

    (expected, warnings), rng = read(MONITORS[tool].items()), random.Random(0)
    assert (len(expected), warnings) == (2, [])
    for trial in range(30):
        columns, odd = list(MONITORS[tool].items()), None
        if trial % 3 == 0:
            style = rng.choice([str.upper, str.title, lambda text: text.replace(".", "_"), " {} ".format])
            columns = [(style(heading), cells) for heading, cells in columns]
        elif trial % 3 == 1:
            columns += [(heading, (837, 12)) for heading in rng.sample(STRANGERS[:3] + STRANGERS[4:], 3)]
        else:  # a near miss, as from editing by hand
            heading, cells = columns.pop(rng.randrange(1, len(columns)))
            columns.append((odd := f"{heading[0]}{heading}", cells))
        rng.shuffle(columns)
        gpus, messages = read(columns)
        assert repr(gpus) == repr(expected) or (odd and odd in " ".join(messages)), columns
