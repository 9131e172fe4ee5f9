"""The page that `evaluate --report` writes, in headless Chromium."""

import csv
import json

import pytest
from playwright.sync_api import expect

from tests.support.data import SHOP_ITEMS

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_the_report_shows_the_figures_and_loads_nothing(output, page, shop, tmp_path):
    with (tmp_path / "items.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("item", "title"), *((item, f"{MARKUP} {item}") for item in SHOP_ITEMS)])
    report, flags = tmp_path / "report.html", ("--epochs", 2, "--set", "width=16", "--items", tmp_path / "items.csv")
    figures = json.loads(output("evaluate", shop.events, "--report", report, "--json", *flags))
    page.goto(report.as_uri())
    for name, scored in figures["models"].items():
        expect(page.locator(".bars")).to_contain_text(f"{name}{scored['figures']['ndcg@10']:.4f}")
    expect(page.locator("body")).to_contain_text(f"{figures['reasons']['because_fits']:.0%} of those fit it")
    lead = figures["leads"]["popularity"]
    assert lead["difference"] > lead["margin"] > 0
    expect(page.locator("body")).to_contain_text(f"{lead['difference']:+.4f} +/-{lead['margin']:.4f}: beyond noise")
    expect(page.locator("body")).to_contain_text(f"The split is '{figures['split']}'")
    expect(page.locator("svg polyline")).to_have_count(2)
    expect(page.locator("ol.threads")).to_have_count(4)
    expect(page.locator("ol.threads bdi").first).to_contain_text(MARKUP)
    assert page.requested == [report.as_uri()]
    assert page.locator("img, script").count() == 0
