import re

import pytest

from benchmarks.pages import DOCS, filled
from benchmarks.results import SAVED, Results
from benchmarks.tables import PAGES
from harness import ROOT
from splitrec.model.settings import Settings
from splitrec.service.settings import ServiceSettings


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_show_the_saved_results(page):
    tables = PAGES[page](Results(SAVED))
    assert read(page) == filled(read(page), tables)
    assert all(table in read(page) for table in tables.values())


def test_every_setting_is_described():
    names = [*Settings.model_fields, *("--" + name.replace("_", "-") for name in ServiceSettings.model_fields)]
    assert [name for name in names if f"`{name}`" not in read(DOCS / "configuration.md")] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE) if anchor else []
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]
