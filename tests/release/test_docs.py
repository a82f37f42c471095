import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
GENERATOR = runpy.run_path(str(ROOT / "tools/make_docs.py"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_readme_shows_the_demos_real_output(cli):
    shown = re.search(r"```text\n(.*?)```", README, re.DOTALL)[1]
    output = cli("plan").text
    for excerpt in shown.split("...\n"):
        assert " ".join(excerpt.split()) in output


@pytest.mark.parametrize("command", re.findall(r"`ridgeline ((?:train|serve|memory|network) \w[^`]+)`", README))
def test_the_readmes_commands_that_need_no_file_answer(cli, command):
    assert cli(command, "--json").code == 0


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in README] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_generated_parts_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text == GENERATOR["refreshed"](text), "run: make docs"


def test_every_generated_part_is_on_a_page():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert sorted(re.findall(r"<!-- generated: (\w+) -->", text)) == sorted(GENERATOR["PARTS"])


def test_the_reference_names_every_released_flag():
    reference = (ROOT / "docs/options.md").read_text(encoding="utf-8").replace("[no-]", "")
    pinned = (ROOT / "tests/release/public-interface.txt").read_text(encoding="utf-8")
    for command, flag in re.findall(r"^flag (\w+) --(?!json|csv|no-)(.+)", pinned, re.MULTILINE):
        assert f"`--{flag}`" in reference.split(f"### `{command}`")[1].split("###")[0]
