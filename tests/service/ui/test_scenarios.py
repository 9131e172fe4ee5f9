"""The console's scenarios and results, in headless Chromium against the real server."""

import pytest
from playwright.sync_api import expect

from tests.support.console import SHARES, answering, press, settled, titles_of
from tests.support.data import SHOP_ITEMS
from tests.support.replies import ok

pytestmark = pytest.mark.slow

BAGS = "Bags, Cases & Covers"


@pytest.fixture(scope="module", autouse=True)
def described_items(server):
    image = f"{server.url}/ui/files/icon.svg"
    fields = [
        {"image": image, "attributes": {"price": n, "brand": ["Nord", "3"][n % 2]}} for n in range(len(SHOP_ITEMS))
    ]
    ok(server.put("/items", json=[{"item": item, **more} for item, more in zip(SHOP_ITEMS, fields, strict=True)]))
    ok(server.put("/items", json={"item": "bag", "categories": [BAGS], "attributes": {"price": 5, "brand": "Nord"}}))


def group(page, name):
    return page.get_by_role("group", name=name, exact=True).first


def saved(server, name):
    return ok(server.get(f"/scenarios/{name}"))


def add(page, section, noun, texts):
    group(page, section).get_by_role("button", name=f"Add a {noun}").click()
    for label, text in texts.items():
        control = group(page, section).get_by_label(label, exact=label not in ("Test", "Compared with")).last
        control.select_option(text) if label in ("Test", "Compared with") else control.fill(text)


def save(page, state="Saved, and live"):
    press(page, "Save")
    expect(page.locator("#state")).to_have_text(state)
    settled(page)


def test_a_scenario_is_made_in_the_form_and_its_preview_is_the_apis_list(page, server, show):
    show(view="scenarios")
    page.get_by_label("New scenario").fill("home")
    page.keyboard.press("Enter")
    page.get_by_label("For the user").fill("ann")
    page.get_by_label("How many items").fill("6")
    page.get_by_label("Favor items by").fill("Price")
    add(page, "Filter", "condition", {"Attribute": "price", "Test": "is at most", "Value": "89,99"})
    add(page, "Boosts", "boost", {"Attribute": "brand", "Value": "3", "Factor": "50"})
    add(page, "Pins", "pin", {"Item": "sleeping", "Position": "2"})
    expect(group(page, "Pins").locator("option[value=sleeping-bag]")).to_have_text("Sleeping bag")
    group(page, "Pins").get_by_label("Item").fill("sleeping-bag")
    add(page, "Context", "context value", {"Key": "country", "Value": "DE"})
    add(page, "Limits", "limit", {})
    expect(page.get_by_role("alert")).to_have_text("Limits: something here is empty. Fill it in, or remove its row.")
    group(page, "Limits").get_by_label("Attribute").fill("brand")
    page.get_by_label("Why not this item?").fill(SHOP_ITEMS[100])
    page.reload()
    expect(page.locator(".why-not")).to_contain_text("filter")
    pinned = page.locator(".products li").nth(1)
    expect(pinned).to_contain_text("Sleeping bag1.003id: sleeping-bag")
    expect(pinned.locator("img")).to_have_attribute("src", f"{server.url}/ui/files/icon.svg")
    previewed = page.locator(".products .title").all_inner_texts()
    save(page)
    assert saved(server, "home")["settings"] == {
        "k": 6,
        "weigh_by": "price",
        "filter": {"price": {"$lte": 89.99}},
        "boosts": [{"filter": {"brand": {"$eq": "3"}}, "factor": 50}],
        "pins": [{"item": "sleeping-bag", "position": 2}],
        "context": {"country": "DE"},
        "caps": {"brand": 2},
    }
    assert ok(server.get("/scenarios/home/results"))["variants"][0]["lists"] == 0
    assert previewed == titles_of(server.get("/recommend/ann?scenario=home"))
    answering(page, True)
    press(page, "Delete")
    expect(page.get_by_text("Pick one, or name a new one")).to_be_visible()
    assert server.get("/scenarios/home").status_code == 404


def test_rules_about_the_page_and_a_search_are_previewed_for_each_variant(page, server, show):
    ok(server.put("/scenarios/product", json={"variants": SHARES}))
    show(view="scenarios", name="product", item=SHOP_ITEMS[40], search="dog")
    add(
        page,
        "Filter",
        "condition",
        {"Attribute": "price", "Test": "is at least", "Compared with": "The page's item", "Times": "1,3"},
    )
    add(page, "Filter", "condition", {"Attribute": "brand", "Compared with": "The context", "Key": "brand"})
    preview = page.locator("#preview")
    preview.get_by_role("button", name="Add a context value").click()
    for label, text in (("Key", "brand"), ("Value", "Nord")):
        preview.get_by_label(label, exact=True).fill(text)
    save(page)
    conditions = [{"price": {"$gte": {"$item": "price", "$times": 1.3}}}, {"brand": {"$eq": {"$context": "brand"}}}]
    assert saved(server, "product")["settings"] == {"filter": {"$and": conditions}}
    asked = {"user": "new", "scenario": "product", "item": SHOP_ITEMS[40], "query": "dog", "context": {"brand": "Nord"}}
    for shown, variant in zip(page.locator(".variant").all(), SHARES, strict=True):
        titles = titles_of(server.post("/recommend", json=asked | {"variant": variant["name"]}))
        assert titles
        expect(shown.locator(".title")).to_have_text(titles)
    expect(page.locator("#snippet pre")).to_contain_text(
        f'item: "{SHOP_ITEMS[40]}", query: "dog", context: {{"brand":"Nord"}}'
    )


def test_values_are_the_catalogs_and_an_empty_list_is_asked_about(page, server, show):
    ok(server.put("/scenarios/bags", json={}))
    show(view="scenarios", name="bags")
    add(page, "Filter", "condition", {"Attribute": "category", "Test": "is one of", "Value": BAGS})
    add(page, "Filter", "condition", {"Attribute": "brand", "Value": "Nrod"})
    expect(page.get_by_text("No item has this value")).to_be_visible()
    asked = answering(page, False)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_have_text("Nothing was saved.")
    assert ("no item to show" in asked[0], saved(server, "bags")["settings"]) == (True, {})
    group(page, "Filter").get_by_label("Value", exact=True).last.fill("nord")
    save(page)
    assert titles_of(server.get("/recommend/ann?scenario=bags")) == ["bag"]


def test_nothing_of_a_second_editors_is_overwritten_unasked(page, server, show):
    def they_save(**changes):
        settings.update(changes)
        ok(server.put("/scenarios/cart", json={"settings": settings, "variants": SHARES}))

    settings = {"filter": {"$or": [{"category": "Camping"}, {"category": "Coffee"}]}, "candidate_weight": 0.5}
    they_save(k=5)
    started_at = saved(server, "cart")["started_at"]
    show(view="scenarios", name="cart")
    length = page.get_by_label("How many items").first
    length.fill("many")
    press(page, "Save")
    expect(page.locator("form").get_by_role("alert")).to_have_text("How many items: give a whole number.")
    page.reload()
    expect(length).to_have_value("many")
    length.fill("7")
    add(page, "Pins", "pin", {"Item": "tarp"})
    they_save(k=9, pins=[{"item": "lantern", "position": 1}])
    save(page, "Not saved yet")
    they_save(variety=0.5)
    page.reload()
    expect(page.get_by_text("You both changed")).to_contain_text("“How many items”. The form has yours. Theirs is 9")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("whose change to keep")
    assert saved(server, "cart")["settings"] == settings
    press(page, "Keep mine")
    expect(page.get_by_text("You both changed")).to_have_count(0)
    save(page)
    pins = [{"item": "lantern", "position": 1}, {"item": "tarp", "position": 2}]
    last = saved(server, "cart")
    assert (last["settings"], last["started_at"]) == (settings | {"k": 7, "pins": pins}, started_at)


def test_a_lost_reply_and_a_slow_save_lose_no_edit(page, server, show):
    ok(server.put("/scenarios/slow", json={"settings": {"k": 5}}))
    show(view="scenarios", name="slow")
    length, held = page.get_by_label("How many items"), []
    page.route("**/scenarios/slow", lambda route: (route.fetch(), route.abort()), times=1)
    length.fill("6")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    length.fill("5")
    expect(page.locator("#state")).to_have_text("The last save may not have arrived")
    page.reload()
    expect(page.get_by_text("Your last save has arrived")).to_be_visible()
    expect(length).to_have_value("5")

    page.route("**/scenarios/slow", lambda route: held.append(route), times=1)
    with page.expect_request("**/scenarios/slow"):
        press(page, "Save")
    length.fill("8")
    held[0].continue_()
    expect(page.locator("#state")).to_have_text("Not saved yet")
    settled(page)
    expect(length).to_have_value("8")
    assert saved(server, "slow")["settings"] == {"k": 5}


def test_deleting_after_anothers_save_and_saving_after_anothers_deletion_are_explained(page, server, show):
    ok(server.put("/scenarios/contested", json={"settings": {"k": 5}}))
    show(view="scenarios", name="contested")
    ok(server.put("/scenarios/contested", json={"settings": {"k": 6}}))
    answering(page, True)
    press(page, "Delete")
    expect(page.get_by_text("Nothing was deleted")).to_be_visible()
    ok(server.delete("/scenarios/contested"))
    press(page, "Save")
    expect(page.get_by_text("Someone has deleted this scenario")).to_be_visible()
    assert server.get("/scenarios/contested").status_code == 404
    save(page)
    assert saved(server, "contested")["settings"] == {"k": 6}
    ok(server.delete("/scenarios/contested"))
    press(page, "Refresh")
    expect(page.get_by_text("It may have been deleted")).to_be_visible()


def test_results_draw_the_services_intervals_and_an_experiment_ends_only_when_that_is_agreed(page, server, show):
    ok(server.put("/scenarios/trial", json={"variants": SHARES}))
    show(view="results")
    trial = page.locator("section", has=page.get_by_role("heading", name="trial"))
    expect(trial.locator(".verdict")).to_have_text("There is not enough data yet.")
    expect(trial.locator(".interval")).to_have_count(0)
    clicks = []
    for number in range(600):
        listed = ok(server.get(f"/recommend/t{number}?scenario=trial"))
        if number % 10 < (4 if listed["variant"] == "A" else 9):
            clicks.append({"user": f"t{number}", "item": "tent", "recommendation": listed["id"]})
    ok(server.post("/events", json=clicks))
    found = ok(server.get("/scenarios/trial/results"))
    press(page, "Refresh")
    expect(trial.locator(".verdict")).to_have_text(found["verdict"])
    low = found["variants"][1]["lift"]["clicks"]["low"]
    expect(trial.locator(".lift")).to_contain_text([f"between {low:+.1%}", "Not enough data", "Not enough data"])
    line, scale = (trial.locator(part).bounding_box() for part in (".interval b", ".interval"))
    assert low > 0
    assert line["x"] > scale["x"] + scale["width"] / 2

    show(view="scenarios", name="trial")
    for share, control in zip(("90", "10"), page.get_by_label("Share of users").all(), strict=True):
        control.fill(share)
    asked = answering(page, False)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("the experiment goes on")
    assert "ends the running experiment" in asked[0]
    show(view="results")
    for answer in (False, True):
        assert ok(server.get("/scenarios/trial/results"))["finished"] == []
        answering(page, answer)
        trial.get_by_role("button", name="Finish, and keep").last.click()
    expect(trial).to_contain_text("The experiment is finished")
    expect(trial.locator(".verdict")).to_have_text(found["verdict"])
    expect(trial.locator(".verdict")).to_be_visible()
    assert (saved(server, "trial")["settings"], saved(server, "trial")["variants"]) == ({"k": 3}, [])
