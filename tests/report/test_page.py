"""Pages and charts: users' text stays text, nothing is loaded, and the same input gives the same bytes."""

import re
import subprocess
import sys

import pytest
from defusedxml import ElementTree

from ridgeline._report.render import charts
from ridgeline._report.render.canvas import Scale
from ridgeline._report.render.charts import Bar, Mark, Series
from ridgeline._report.render.document import Bars, Bullets, Code, Document, Facts, Figure, Paragraph, Section, Table
from ridgeline._report.render.page import html_fragment, page_html

TEXT = '<b id="x">$\\a$&'
CHARTS = {
    "bars": lambda: charts.bars([Bar(TEXT, 2), Bar("\u65e5\u672c", 0)], marks=[Mark("limit", x=1)]),
    "stacked": lambda: charts.stacked_bars([(TEXT, {"compute": 1, "other": 2})], Scale()),
    "lines": lambda: charts.lines([Series(TEXT, [1, 9], [1, 2])], Scale(log=True), Scale(), marks=[Mark(TEXT, 9, 2)]),
    "scatter": lambda: charts.scatter([Series("", [1, 2], [1, 3])], Scale(TEXT), Scale()),
    "timeline": lambda: charts.timeline([(TEXT, [(0, 1, "compute"), (1, 2, "data")])]),
    "roofline": lambda: charts.roofline({"bf16": 1e15}, 3e12, [Series(TEXT, [10], [1e13])]),
}


def document(*figures):
    blocks = [
        Paragraph(TEXT),
        Bullets([TEXT]),
        Facts([(TEXT, TEXT)]),
        Table([TEXT, TEXT], [[TEXT, TEXT * 9]]),
        Table([TEXT], []),
        Bars([(TEXT, 7, TEXT)]),
        Code(TEXT + "\x1b"),
    ]
    return Document(TEXT, [Section(TEXT, [*blocks, *(Figure(svg, TEXT) for svg in figures)])] * 6, [TEXT])


@pytest.mark.parametrize("kind", CHARTS)
def test_a_chart_keeps_text_as_text_and_is_repeatable(kind):
    svg = CHARTS[kind]()
    assert TEXT in list(ElementTree.fromstring(svg).itertext())
    assert "<style" not in svg
    assert set(re.findall(r'(?:href="|url\()#(\w+)', svg)) <= set(re.findall(r' id="(\w+)"', svg))
    assert svg == CHARTS[kind]()


def test_drawing_leaves_matplotlib_as_it_was():
    import matplotlib

    with matplotlib.rc_context({"font.size": 30}):
        changed = CHARTS["bars"]()
        assert (matplotlib.rcParams["font.size"], matplotlib.rcParams["text.parse_math"]) == (30, True)
    assert changed == CHARTS["bars"]()


def test_importing_the_charts_does_not_import_matplotlib():
    code = "import sys, ridgeline._report.render.charts; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_page_escapes_every_block_and_loads_nothing():
    page = page_html(TEXT, document(CHARTS["bars"]()))
    assert "<b id" not in page and "\x1b" not in page
    assert "&lt;b id=" in page and "width:100.0%" in page
    assert not re.search(r"<script|<link|src=|@import", page)


def test_a_fragment_styles_only_itself():
    fragment = html_fragment(document())
    style = re.search(r"<style>(.*)</style>", fragment, re.DOTALL)[1]
    selectors = [selector.strip() for rule in re.findall(r"([^{}]+)\{", style) for selector in rule.split(",")]
    assert selectors and all(selector.startswith(".ridgeline") for selector in selectors)
    assert "<b id" not in fragment and "<body" not in fragment


def test_a_row_is_stressed_because_it_is_marked_and_not_for_its_words():
    table = Table(["Team", "Hours"], [["Total Recall", "1"], ["vision *", "2"], ["all", "3"]], marked=[2])
    page = html_fragment(Document("", [Section("Teams", [table])]))
    assert page.count('<tr class="rl-marked">') == page.count('<tr class="rl-marked"><td class="rl-word">all<') == 1
