"""The proposal says what the plan found, leaves open what the user did not say, and lays out in a real browser."""

import html
import json
import re

import pytest
import tomli_w
from browser import CHROMIUM, open_page

from ridgeline._api.plan import plan
from ridgeline._base import show

TEXT = '<b id="mine">$x$ & friends</b>'
TRAINING = {
    "training": {"model": "llama-3.1-8b", "seq_len": 4096, "global_batch": 64, "tokens": "100B"},
    "cluster": {"accelerator": "h100-sxm", "accelerators": 32},
}
SERVING = {"model": "llama-3.1-8b", "input_tokens": 200, "output_tokens": 50, "tp": 1, "replicas": 2, "simulate": 400}


def proposed(folder, tables):
    (folder / "job.toml").write_text(tomli_w.dumps(tables), encoding="utf-8")
    result = plan(folder / "job.toml", report=folder / "proposal.html")
    return result, (folder / "proposal.html").read_text(encoding="utf-8")


def words(page):
    body = page[page.index("<body") :]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    said = dict.fromkeys(("title", "author", "summary", "incident_owner", "checkpoint_destination"), TEXT)
    tables = TRAINING | {
        "site": {"name": TEXT, "candidates": [{"name": "x" * 300, "region": "iowa"}]},
        "requirements": {"secure_boot": True, "software": "cuda"},
        "proposal": said | {"placement": "y" * 300},
    }
    return proposed(tmp_path_factory.mktemp("full"), tables)


def test_the_verdict_comes_first_and_the_figures_are_the_plans(full):
    result, page = full
    text = words(page)
    assert text.index(" ".join(str(result).split("\n\n")[0].split())) < text.index("To approve")
    assert f"{show.power(result.facility.it_power_w)} expected" in text
    assert f"Rent 32 x h100-sxm on demand for {show.money(result.cost.total_usd)}" in text


def test_every_part_is_there(full):
    text = words(full[1])
    parts = ("Storage", "Loader", "Checkpoints", "Communication", "share of the run's time", "Roofline", "Scaling")
    parts += ("Memory of the fullest", "Cost over 3 years", "Cash by year", "Capacity assumed", "Evidence to")
    assert [part for part in parts if part not in text] == []
    assert full[1].count("<svg") == 8


def test_every_assumption_is_listed_with_its_key(full):
    result, page = full
    text = words(page).partition("Whatever the workload file does not say")[2]
    assert len(result.assumptions) > 30
    assert [entry for entry in result.assumptions if entry.what not in text or (entry.key or "") not in text] == []


def test_only_what_the_user_left_out_is_open(full):
    text = words(full[1])
    assert re.findall(r"\(proposal\.(\w+)\)", text) == ["data_source", "access_control", "recovery_plan"]
    assert f"Incident owner {TEXT}" in text
    assert "Secure boot open Does it, with its host" in text
    assert '<b id="mine"' not in full[1]


def test_a_plan_that_cannot_be_done_asks_for_no_approval(tmp_path):
    _, page = proposed(tmp_path, TRAINING | {"site": {"power_limit": "30 kW"}, "proposal": {"start": "2027-01-01"}})
    assert "To approve" not in words(page)
    assert all(part in words(page) for part in ("Not as it stands", "Over its limit", "on-site gas", "2028-07"))


def test_a_run_that_never_ends_asks_for_no_approval(tmp_path):
    text = words(proposed(tmp_path, TRAINING | {"cluster": TRAINING["cluster"] | {"node_mtbf": "1 s"}})[1])
    assert "To approve" not in text and "Bill of materials" not in text
    assert "It would take over a century" in text


def test_a_room_is_priced_as_a_purchase(tmp_path):
    text = words(proposed(tmp_path, {"site": {"power_limit": "200 kW", "cooling": "air"}})[1])
    assert re.search(r"Cash asked for (\S+) up front.*To approve \1 up front: \S+ for 88 x h100-sxm", text)
    assert text.index("30% resale") < text.index("The path of the work") < text.index("Bill of materials")
    assert "Liquid cooling Against air cooling" in text


@pytest.mark.parametrize(("rate", "overloaded"), [(20, False), (5000, True)])
def test_a_service_shows_its_latency_only_in_a_steady_state(tmp_path, rate, overloaded):
    _, page = proposed(tmp_path, {"serving": SERVING | {"rate": rate, "ttft": "500ms"}})
    assert ("Time to the first token, in simulation" in words(page)) is not overloaded
    assert ("Latency overloaded" in words(page)) is overloaded


@pytest.mark.parametrize(
    "tables",
    [
        TRAINING | {"cluster": {"accelerator": "rtx-4090", "accelerators": 1}},
        TRAINING | {"cluster": {"accelerator": "trainium2", "accelerators": 16}, "cost": {"prices": "gcp"}},
        {"serving": SERVING | {"model": "llama-3.1-405b", "rate": 1}},
    ],
    ids=["too large to train", "no power or price", "too large to serve"],
)
def test_an_unknown_figure_is_never_printed_as_a_number(tmp_path, tables):
    text = words(proposed(tmp_path, tables)[1])
    assert not re.search(r"\b(nan|inf)\b|\$0\b(?!\.)|\b0 W", text)
    assert "Incident owner Open" in text


_PROBE = """<body><script>
const sizes = {};
for (const width of [360, 700, 1500]) {
  const frame = document.body.appendChild(document.createElement("iframe"));
  frame.width = width;
  frame.onload = () => {
    const page = frame.contentDocument;
    const boxes = query => [...page.querySelectorAll(query)].map(e => e.getBoundingClientRect());
    const apart = (a, b) => a === b || a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
    sizes[width] = {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      narrowest_chart: Math.min(...boxes("svg").map(box => box.width)),
      path_boxes: boxes(".path li").filter((a, _, all) => all.every(b => apart(a, b))).length,
      injected: page.querySelectorAll("script, #mine").length,
      title: page.title,
    };
    document.documentElement.dataset.sizes = JSON.stringify(sizes);
  };
  frame.srcdoc = PAGE;
}
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
def test_it_lays_out_narrow_and_wide_and_prints(full, tmp_path):
    probe, page, pdf = tmp_path / "probe.html", tmp_path / "proposal.html", tmp_path / "proposal.pdf"
    probe.write_text(_PROBE.replace("PAGE", json.dumps(full[1]).replace("<", "\\u003c")), encoding="utf-8")
    sizes = json.loads(html.unescape(re.search(r'data-sizes="([^"]*)"', open_page(probe, "--dump-dom"))[1]))
    assert len(sizes) == 3
    for found in sizes.values():
        assert found.pop("narrowest_chart") > 280
        assert found == {"overflow": 0, "path_boxes": 7, "injected": 0, "title": TEXT}

    page.write_text(full[1], encoding="utf-8")
    open_page(page, "--no-pdf-header-footer", f"--print-to-pdf={pdf}")
    assert 4 <= len(re.findall(rb"/Type /Page\b", pdf.read_bytes())) <= 14


def test_a_wait_for_the_site_counts_against_the_deadline_in_every_sentence(tmp_path):
    unhurried = proposed(tmp_path, TRAINING)[0]
    expected_s, slow_s = unhurried.wall_s, unhurried.training.finish_range_s[1]
    deadline_s = 30 * 86400 + (expected_s + slow_s) / 2
    waiting = {"cost": {"pay": "owned"}, "site": {"wait": "30 days"}, "requirements": {"deadline": f"{deadline_s} s"}}
    result, page = proposed(tmp_path, TRAINING | waiting)
    assert result.decision.deadline.slow_end_s == pytest.approx((expected_s - slow_s) / 2)
    assert "the slow end of the range is" in words(page)
    assert "The whole range is within" not in words(page)


def test_what_was_read_from_a_table_is_shown(tmp_path, full):
    (tmp_path / "offers.csv").write_text("gpu,num_gpus,price\nh100-sxm,8,24\n", encoding="utf-8")
    _, page = proposed(tmp_path, TRAINING | {"cost": {"prices": "offers.csv"}})
    assert "What was read from your tables offers.csv: read gpu as accelerator" in words(page)
    assert "What was read" not in words(full[1])


SPOKEN = {
    "tp, pp, cp, dp, ep": r"\b[tpcde]p\d",
    "MFU": "MFU",
    "Goodput": "goodput",
    "80% range": "80% range",
    "p95, p99": r"\bp9\d",
    "TTFT, TPOT": "TTFT",
    "KV cache": "KV cache",
    "PUE": "PUE",
    "Provisioned power": "provision",
    "MTBF": "MTBF",
    "NPV": "NPV",
}


@pytest.mark.parametrize("example", ["lora-finetune", "edge-camera", "rl", "image-service", "room", None])
def test_every_term_that_it_uses_is_explained(example, tmp_path):
    plan(None if example else {"serving": SERVING | {"rate": 5}}, example=example, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    body, _, terms = page.rpartition(">Terms</h2>")
    used = {term for term, pattern in SPOKEN.items() if re.search(pattern, words(body))}
    assert used and used <= set(re.findall("<dt>(.*?)</dt>", terms))


def test_a_room_that_is_built_is_named_in_what_is_approved(tmp_path):
    _, page = proposed(tmp_path, TRAINING | {"cost": {"pay": "owned", "facility_usd_per_w": 10}})
    assert "for network, storage and the room." in words(page)
