import re

import pytest

from benchmarks.pages import MARKED, filled
from docs.generate import PAGES, all_tables
from harness import ROOT


def read(page):
    return page.read_text(encoding="utf-8")


def test_each_table_stands_once_and_is_that_of_the_code_or_the_saved_results():
    tables = all_tables()
    assert sorted(name for page in PAGES for name in MARKED.findall(read(page))) == sorted(tables)
    assert [page.name for page in PAGES if read(page) != filled(read(page), tables)] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        if not (target.exists() and anchor in ["", *anchors]):
            broken.append(f"{path}#{anchor}")
    assert broken == []
