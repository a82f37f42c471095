"""The page in real Chromium. Its figures are held to the Python functions'."""

import tempfile
import tomllib
from pathlib import Path
from urllib.parse import urlencode

import pytest
import trace_fixtures
from browser import CHROMIUM
from playwright.sync_api import expect, sync_playwright
from ui_server import DEADLINE_S, ENDLESS, SMALL_MODEL, UiServer, wait_until

import ridgeline
from ridgeline._base import show
from ridgeline._ui.forms import forms

STARTS = {start["title"]: start for start in forms()["questions"]}
FIT = "/#memory?model=llama-3.1-70b&on=h100&context=8192"
TUNE = "/#plan?training.model=llama-3.1-8b&training.tokens=1B&training.global_batch=64&cluster.accelerators=8"
TUNED = {"training": {"model": "llama-3.1-8b", "tokens": "1B", "global_batch": 64}, "cluster": {"accelerators": 8}}
expect.set_options(timeout=DEADLINE_S * 1000)


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as folder, UiServer(Path(folder)) as started:
        yield started


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, timeout=DEADLINE_S * 1000)


@pytest.fixture
def page(chromium, server):
    context, faults, addresses = chromium.new_context(base_url=server.address), [], []
    context.set_default_timeout(DEADLINE_S * 1000)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: addresses.append(request.url))
    yield context.new_page()
    context.close()
    assert not faults
    assert all(address.removeprefix("blob:").startswith("http://127.0.0.1:") for address in addresses)


def settled(page, state="current"):
    expect(page.locator("#work")).to_have_attribute("data-state", state)


def shows(page, result):
    expect(page.locator("#verdict h1")).to_have_text(result._document().verdict)
    settled(page)


def tile(page, label):
    return page.locator(f'.tile[data-label="{label}"] b')


def field(page, key):
    return page.locator(f'[name="{key}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drop(page, name, text):
    script = """([name, text]) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([text], name));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(script, [name, text])


def started(page, title):
    page.goto("/")
    page.locator(".cards a", has_text=title).click()
    return STARTS[title]["fields"]


def test_does_it_fit(page):
    result = ridgeline.memory(**started(page, "Does it fit?"))
    shows(page, result)
    expect(tile(page, "Weights")).to_have_text(show.gib(result.weights_bytes))


def test_train_and_take_a_point(page):
    fields = started(page, "Train or fine-tune")
    result = ridgeline.train(**fields)
    shows(page, result)
    expect(tile(page, "Cost")).to_have_text(show.money(result.total_usd))
    twice = next(each for each in result.scaling if each.accelerators == 2 * result.accelerators)
    page.get_by_role("button", name=f"{twice.accelerators} x h100-sxm:").press("Enter")
    expect(tile(page, "Time")).to_have_text(show.duration(twice.run_s))
    expect(page.locator('.tile[data-label="Time"] em')).to_have_text(f"was {show.duration(result.run_s)}")


def test_a_link_and_a_bar_of_train_lead_to_assumptions_that_can_be_edited(page):
    asked = {"model": "llama-3.1-8b", "on": "h100", "accelerators": 16}
    page.goto(f"/#train?{urlencode(asked)}")
    shows(page, ridgeline.train(**asked))
    page.locator(".bar", has_text="communication").click()
    page.locator('.premises [data-key="network"] input').first.fill("1Gb/s")
    page.keyboard.press("Enter")
    shows(page, ridgeline.train(**asked, network="1Gb/s"))
    expect(page.locator(".link.limit b")).to_have_text("Network")
    expect(page.locator('[data-link="compute"] em')).to_have_text("was the limit")
    page.locator('[data-link="power"]').click()
    page.locator('.premises [data-key="site.pue"] input').fill("2")
    page.keyboard.press("Enter")
    shows(page, ridgeline.plan({"training": asked | {"network": "1Gb/s"}, "site": {"pue": 2}}))


def test_a_price_list_a_request_log_and_accounting_are_dropped(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {
        "quotes.csv": "accelerator,provider,usd_per_hour\nh100,Acme,1.25\n",
        "day.csv": "timestamp,input_tokens,output_tokens\n" + "".join(f"{n / 2},{400 + n},60\n" for n in range(300)),
        "jobs.psv": "JobID|User|Submit|Start|End|State|AllocTRES\n"
        "1|a|2025-03-03T00:00:00|2025-03-03T01:00:00|2025-03-03T03:00:00|COMPLETED|gres/gpu=4,node=1\n",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    page.goto(TUNE)
    settled(page)
    drop(page, "quotes.csv", texts["quotes.csv"])
    button(page, "Prices").click()
    shows(page, ridgeline.plan(TUNED, prices="quotes.csv"))
    drop(page, "day.csv", texts["day.csv"])
    page.get_by_role("button", name="A request log").click()
    shows(page, ridgeline.serve("llama-3.1-8b", on="h100", requests="day.csv", ttft="500ms", tpot="40ms"))
    drop(page, "jobs.psv", texts["jobs.psv"])
    page.get_by_role("button", name="Accounting from sacct").click()
    shows(page, ridgeline.cluster("jobs.psv"))
    expect(tile(page, "Accelerator hours")).to_have_text("8")


def test_serve_draws_latency_against_load(page):
    result = ridgeline.serve(**started(page, "Serve a model"))
    shows(page, result)
    expect(tile(page, "Cost an hour")).to_have_text(show.money(result.options[0].usd_per_hour))
    curve = page.locator(".chart", has_text="Time to first token against load")
    expect(curve).to_contain_text("target 500 ms")
    expect(curve.locator('[data-tone="chosen"]')).to_have_attribute(
        "aria-label", f"20 requests a second: {show.duration(result.options[0].targets[0].reached_s)}"
    )


@pytest.mark.parametrize(
    ("title", "example"),
    [
        ("Plan a purchase", "deadline"),
        ("Plan a room", "room"),
        ("Reinforcement learning", "rl"),
        ("Images and video", "image-service"),
    ],
)
def test_each_kind_of_plan(page, title, example):
    started(page, title)
    result = ridgeline.plan(example=example)
    shows(page, result)
    expect(tile(page, "Cost")).to_have_text(show.money(result.cost.total_usd))
    expect(page.locator(".link.limit b")).to_have_text(result.bottleneck.capitalize())


def test_buy_or_schedule(page):
    started(page, "Buy or schedule?")
    result = ridgeline.cluster()
    shows(page, result)
    expect(tile(page, "Mean wait")).to_have_text(show.duration(result.wait_s.mean))
    page.locator(".remedies button").first.click()
    expect(field(page, "policy")).to_have_value(result.remedies[0].what_if.policy)
    expect(tile(page, "Mean wait after")).to_have_text(show.duration(result.remedies[0].mean_wait_s))


def test_a_trace_is_diagnosed_and_asked_for_again_after_a_reload(page, tmp_path):
    trace = tmp_path / "trace.json.gz"
    trace_fixtures.training(loader=4000).save(trace)
    started(page, "Why is my job slow?")
    page.locator("#answer input[type=file]").set_input_files(trace)
    shows(page, ridgeline.diagnose(trace))
    page.reload()
    expect(page.locator('[data-key="paths"] .error')).to_contain_text("needs the file trace.json.gz")
    page.locator("#answer input[type=file]").set_input_files(trace)
    shows(page, ridgeline.diagnose(trace))


def test_a_diagnosis_has_an_example_that_outlives_a_reload(page):
    started(page, "Why is my job slow?")
    page.get_by_role("link", name="made-up").click()
    expect(page.locator("#verdict h1")).to_contain_text("Thermal throttling")
    page.reload()
    expect(page.locator("#verdict h1")).to_contain_text("Thermal throttling")


def test_a_remedy_gives_what_it_promised_and_an_assumption_can_be_edited(page):
    page.goto(TUNE)
    result = ridgeline.plan(TUNED)
    shows(page, result)
    page.locator(".remedies button").first.click()
    expect(page.locator(".applied")).to_contain_text(result.remedies[0].change)
    expect(tile(page, "Time")).to_have_text(show.duration(result.remedies[0].wall_s))
    button(page, "Undo").click()
    shows(page, result)
    tile(page, "Power").click()
    pue = page.locator('.premises [data-key="site.pue"] input')
    pue.fill("2")
    pue.press("Enter")
    power_w = ridgeline.plan(TUNED, set={"site.pue": 2}).facility.provisioned_power_w
    expect(tile(page, "Power")).to_have_text(show.power(power_w))
    settled(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Workload file").click()
    assert tomllib.loads(download.value.path().read_text()) == {"format": 1, "site": {"pue": 2}, **TUNED}


def test_reload_back_and_two_tabs(page):
    first, second = (ridgeline.memory("llama-3.1-70b", on="h100", context=size) for size in (8192, "128Ki"))
    page.goto(FIT)
    shows(page, first)
    button(page, "Pin to compare").click()
    field(page, "context").fill("128Ki")
    shows(page, second)
    page.reload()
    shows(page, second)
    other = page.context.new_page()
    other.goto(page.url)
    page.go_back()
    shows(page, first)
    expect(field(page, "context")).to_have_value("8192")
    shows(other, second)
    button(other, "Pin to compare").click()
    button(page, "Compare 2 pinned").click()
    expect(page.locator(".pins tr", has_text="Context").first.locator("td")).to_have_text(["8192", "128Ki"])


def test_a_bad_value_is_answered_beside_its_field_and_stays_text(page):
    page.goto(FIT)
    settled(page)
    field(page, "sequences").fill("4")
    field(page, "on").fill("h100-smx")
    expect(page.locator('[data-key="on"] .error')).to_contain_text("Did you mean h100-sxm")
    settled(page, "refused")
    expect(field(page, "sequences")).to_have_value("4")
    field(page, "on").fill("<img src=x>")
    expect(page.locator("#status")).to_contain_text("<img src=x>")
    expect(page.locator("main img")).to_have_count(0)
    field(page, "on").fill("mi300")
    field(page, "on").press("ArrowDown")
    field(page, "on").press("Enter")
    assert field(page, "on").input_value() != "mi300"
    shows(page, ridgeline.memory("llama-3.1-70b", on=field(page, "on").input_value(), context=8192, sequences=4))


def test_only_the_newest_question_is_answered(page):
    page.goto(FIT)
    settled(page)
    kept = []
    page.route("**/page/answer", lambda route: kept.append(route), times=1)
    with page.expect_request("**/page/answer") as older:
        field(page, "model").fill("llama-3.1-8b")
    settled(page, "working")
    with page.expect_event("requestfailed", lambda request: request == older.value):
        for name in ("7B", "13B", "qwen3-32b"):
            field(page, "model").fill(name)
    shows(page, ridgeline.memory("qwen3-32b", on="h100", context=8192))


def test_long_work_is_cancelled(page, server):
    page.goto(f"/#serve?{urlencode(ENDLESS)}")
    wait_until(server.working_folders)
    button(page, "Cancel").click()
    settled(page, "cancelled")
    wait_until(lambda: not server.working_folders())


def test_a_dropped_file_is_asked_about_and_a_phone_does_not_scroll_sideways(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/")
    expect(page.locator(".cards")).to_be_visible()
    drop(page, "tiny.json", SMALL_MODEL)
    page.get_by_role("button", name="does it fit?").click()
    expect(page.locator("#verdict h1")).to_contain_text("tiny")
    drop(page, "tune.toml", '[training]\nmodel = "llama-3.1-8b"\ntokens = "1B"\nglobal_batch = 64\naccelerators = 8\n')
    button(page, "A workload plan it").click()
    shows(page, ridgeline.plan(TUNED))
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_says_when_the_server_has_gone(page):
    with tempfile.TemporaryDirectory() as folder, UiServer(Path(folder)) as brief:
        page.goto(brief.address)
        expect(page.locator(".cards")).to_be_visible()
        expect(page.locator("#gone")).to_be_hidden()
    expect(page.locator("#gone")).to_be_visible()


def test_work_is_timed_out():
    with tempfile.TemporaryDirectory() as folder, UiServer(Path(folder), "--timeout", "1ms") as hasty:
        status, answer = hasty.ask("plan", example="deadline")
        assert status == 504 and "--timeout" in answer["problems"][0]["cause"]
        assert not hasty.working_folders()
