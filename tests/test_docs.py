import re
import runpy

import pytest

from onstream.config import DECLARED
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_settings_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "settings_page.py"))["pages"]()
    assert {path: path.read_text(encoding="utf-8") for path in pages} == pages, "run `make docs`"


def test_each_setting_is_listed_once():
    text = "".join(page.read_text("utf-8") for page in PAGES if page.name == "settings.md")
    tables = re.findall(r"\| Setting \| Default \|.*?\n\n", text, re.DOTALL)
    names = re.findall(r"^\| `(?:--)?(.*?)`", "".join(tables), re.MULTILINE)
    assert sorted(re.sub(r"[-.]", "_", name) for name in names) == sorted(DECLARED)


def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"
