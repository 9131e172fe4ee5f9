"""The console's catalog, in headless Chromium against the real server."""

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, press, titles_of
from tests.support.data import FILLERS
from tests.support.replies import ok

pytestmark = pytest.mark.slow


def test_search_forgives_punctuation_and_plurals_and_has_pages(page, server, show):
    titles = ["D'Addario strings", "Café T-Shirt", "AA battery", "Steak knives"]
    ok(server.put("/items", json=[{"item": f"s{n}", "title": own, "available": n > 0} for n, own in enumerate(titles)]))
    page.set_viewport_size({"width": 360, "height": 700})
    show(view="catalog")
    for text, title in (
        ("daddario", "D'Addario strings s0 unavailable"),
        ("tents", "Tent tent"),
        ("cafe tshirts", "Café T-Shirt s1"),
        ("aa batteries", "AA battery s2"),
        ("steak knife", "Steak knives s3"),
    ):
        page.get_by_label("Find an item").fill(text)
        expect(page.locator("#found").get_by_role("button", name=title, exact=True)).to_be_visible()
    total = sum(server.get(f"/items/{own}").is_success for own in FILLERS)
    page.get_by_label("Find an item").fill("filler")
    expect(page.locator("#found-count")).to_have_text(f"1 to 12 of {total} items")
    first = page.locator("#found button").all_inner_texts()
    assert page.locator("#found").evaluate("box => box.scrollHeight === box.clientHeight")
    press(page, "Next")
    expect(page.locator("#found-count")).to_have_text(f"13 to 24 of {total} items")
    assert not {*first} & {*page.locator("#found button").all_inner_texts()}
    show(view="catalog", q="filler", offset=9600)
    expect(page.locator("#found-count")).to_contain_text(f" to {total} of {total} items")


def test_an_item_shows_its_details_and_its_addresses_run_no_script(page, server, show):
    image, script = f"{server.url}/ui/files/icon.svg", "javascript:window.ran=1"
    ok(server.put("/items", json={"item": "capo", "image": image, "url": script, "attributes": {"note": MARKUP}}))
    ok(server.put("/items", json={"item": "..", "image": script, "url": image}))
    show(view="catalog", item="capo")
    page.wait_for_function("() => document.querySelector('img.product').naturalWidth > 0")
    expect(page.locator("dl")).to_contain_text(f"Page{script}Image{image}note{MARKUP}")
    expect(page.locator("dl a")).to_have_count(0)
    expect(page.locator("#similar li")).to_have_text(titles_of(server.get("/similar/capo")))
    press(page, "Mark as unavailable")
    expect(page.locator("#availability")).to_contain_text("Unavailable")
    assert not ok(server.get("/items/capo"))["available"]
    show(view="catalog", item="..")
    expect(page.locator("dl a")).to_have_attribute("href", image)
    assert (page.locator("main img").count(), page.evaluate("window.ran")) == (0, None)


def test_an_item_that_someone_has_deleted_does_not_come_back(page, server, show):
    ok(server.put("/items", json={"item": "doomed", "title": "Doomed", "available": False}))
    show(view="catalog", item="doomed")
    ok(server.delete("/items/doomed"))
    press(page, "Mark as available")
    expect(page.get_by_role("alert")).to_have_text("It was deleted.")
    assert server.get("/items/doomed").status_code == 404
