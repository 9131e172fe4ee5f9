"""The console's overview, catalog, scenarios and results, in headless Chromium against the real server."""

import pytest
from playwright.sync_api import expect

from tests.support.console import KEY, MARKUP, press, settled
from tests.support.data import FILLERS, SHOP_ITEMS
from tests.support.proxy import proxy_to
from tests.support.replies import ok, post

pytestmark = pytest.mark.slow

# The WCAG contrast of the faintest text on the page, against the nearest background that is not transparent.
LOWEST_CONTRAST = """() => {
  const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const light = (color) => {
    pen.fillStyle = color;
    pen.fillRect(0, 0, 1, 1);
    const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => linear(v / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const contrast = (element) => {
    let behind = element;
    while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    for (let own = element; own; own = own.parentElement) if (getComputedStyle(own).opacity < 1) return 0;
    const ratio = light(getComputedStyle(element).color) / light(getComputedStyle(behind).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((own) => hasText(own) && own.checkVisibility());
  return Math.min(...shown.map(contrast));
}"""
SHARES = [{"name": "A", "share": 0.5, "settings": {}}, {"name": MARKUP[:60], "share": 0.5, "settings": {"k": 3}}]


def titles_of(reply):
    return [own["title"] or own["item"] for own in ok(reply)["items"]]


def group(page, name):
    return page.get_by_role("group", name=name, exact=True).first


def saved(server, name):
    return ok(server.get(f"/scenarios/{name}"))


def test_the_pages_work_behind_a_prefix_and_ask_no_other_host(page, server):
    page.add_init_script(f"sessionStorage.setItem('key', '{KEY}')")
    with proxy_to(server, "Host", "/recs") as port:
        base = f"http://127.0.0.1:{port}/recs"
        for path in ("/", "/ui/"):
            page.goto(base + path)
            expect(page.get_by_text("Healthy")).to_be_visible()
        page.get_by_role("link", name="API").click()
        route = page.locator("details", has=page.get_by_text("POST /recommend", exact=True))
        route.locator("summary").click()
        expect(route).to_contain_text("Rank only these")
        route.get_by_role("button", name="Send").click()
        expect(route.get_by_role("status")).to_contain_text('200\n{"id"')
    assert all(url.startswith(base + "/") for url in page.requested)


def test_the_overview_follows_events_and_names_the_model(page, server, show, user):
    page.clock.install()
    show()
    model = ok(server.get("/model"))
    expect(page.locator("main")).to_contain_text(f"Serving{model['id']}Learned up to")
    expect(page.locator("main")).to_contain_text("days ago")
    expect(page.locator("ol a")).to_have_text(titles_of(server.get("/recommend/nobody?strategy=trending")))
    post(server, user, *(f"unknown-{number}" for number in range(5)))
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("5 arrived since")).to_be_visible()
    expect(page.get_by_text("Many events name items that are not in the catalog")).to_be_visible()


def test_search_forgives_punctuation_and_plurals_and_has_pages(page, server, show):
    titles = ["D'Addario strings", "Café T-Shirt", "AA battery", "Steak knives"]
    ok(server.put("/items", json=[{"item": f"s{n}", "title": own, "available": n > 0} for n, own in enumerate(titles)]))
    show(view="catalog")
    for text, title in (
        ("daddario", "D'Addario strings unavailable"),
        ("tents", "Tent"),
        ("cafe tshirts", "Café T-Shirt"),
        ("aa batteries", "AA battery"),
        ("steak knife", "Steak knives"),
    ):
        page.get_by_label("Find an item").fill(text)
        expect(page.locator("#found").get_by_role("button", name=title, exact=True)).to_be_visible()
    total = sum(server.get(f"/items/{own}").is_success for own in FILLERS)
    page.get_by_label("Find an item").fill("filler")
    expect(page.locator("#found-count")).to_have_text(f"1 to 24 of {total} items")
    first = page.locator("#found button").all_inner_texts()
    press(page, "Next")
    expect(page.locator("#found-count")).to_have_text(f"25 to 48 of {total} items")
    assert not {*first} & {*page.locator("#found button").all_inner_texts()}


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


def test_a_scenario_is_made_in_the_form_and_its_preview_is_the_apis_list(page, server, show):
    prices = [{"item": own, "attributes": {"price": n, "brand": str(n % 5)}} for n, own in enumerate(SHOP_ITEMS)]
    ok(server.put("/items", json=prices))
    show(view="scenarios")
    page.get_by_label("New scenario").fill("home")
    page.keyboard.press("Enter")
    page.get_by_label("For the user").fill("ann")
    page.get_by_label("How many items").fill("6")
    for name, noun, texts in (
        ("Filter", "condition", {"Attribute": "price", "Value": "90"}),
        ("Boosts", "boost", {"Attribute": "brand", "Value": '"3"', "Factor": "50"}),
        ("Pins", "pin", {"Item's id": SHOP_ITEMS[70], "Position": "2"}),
        ("Limits", "limit", {"Attribute": "brand", "At most": "3"}),
    ):
        group(page, name).get_by_role("button", name=f"Add a {noun}").click()
        for label, text in texts.items():
            group(page, name).get_by_label(label).fill(text)
    group(page, "Filter").get_by_label("Test").select_option("is at most")
    page.get_by_label("Why not this item?").fill(SHOP_ITEMS[100])
    page.reload()
    expect(page.locator("#why-not")).to_contain_text("filter")
    previewed = page.locator("#list li div > bdi").all_inner_texts()
    press(page, "Save")
    expect(page.locator("#state")).to_have_text("Saved, and live")
    assert saved(server, "home")["settings"] == {
        "k": 6,
        "filter": {"price": {"$lte": 90}},
        "boosts": [{"filter": {"brand": {"$eq": "3"}}, "factor": 50}],
        "pins": [{"item": SHOP_ITEMS[70], "position": 2}],
        "caps": {"brand": 3},
    }
    assert ok(server.get("/scenarios/home/results"))["variants"][0]["lists"] == 0
    assert previewed == titles_of(server.get("/recommend/ann?scenario=home"))
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_text("Pick one, or name a new one")).to_be_visible()
    assert server.get("/scenarios/home").status_code == 404


def test_no_edit_is_lost_to_an_error_or_a_second_editor(page, server, show):
    settings = {"k": 5, "filter": {"$or": [{"category": "Camping"}, {"category": "Coffee"}]}, "candidate_weight": 0.5}
    first = ok(server.put("/scenarios/cart", json={"settings": settings, "variants": SHARES}))
    show(view="scenarios", name="cart")
    length = page.get_by_label("How many items").first
    length.fill("many")
    press(page, "Save")
    expect(page.locator("form").get_by_role("alert")).to_contain_text("k: ")
    page.reload()
    expect(length).to_have_value("many")
    length.fill("7")
    page.get_by_label("Items had before").first.select_option("Allow")
    theirs = settings | {"k": 9, "variety": 0.5}
    ok(server.put("/scenarios/cart", json={"settings": theirs, "variants": SHARES}))
    press(page, "Save")
    expect(page.get_by_text("You both changed")).to_contain_text("k. The form has yours. Theirs is 9")
    expect(length).to_have_value("7")
    assert saved(server, "cart")["settings"] == theirs
    press(page, "Take theirs")
    expect(length).to_have_value("9")
    press(page, "Save")
    expect(page.locator("#state")).to_have_text("Saved, and live")
    last = saved(server, "cart")
    assert (last["settings"], last["started_at"]) == (theirs | {"include_seen": True}, first["started_at"])


def test_results_draw_the_services_intervals_and_claim_no_more(page, server, show):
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


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_view_fits_a_phone_and_its_text_has_contrast(page, server, show, user, theme):
    post(server, user, *SHOP_ITEMS[::7])
    ok(server.put("/scenarios/phone", json={"settings": {"filter": {"category": "Camping"}}, "variants": SHARES}))
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": 360, "height": 700})
    places = {"users": {"user": user}, "playground": {"step": ["click:tent", "wait:year"]}, "catalog": {"item": "tent"}}
    for view, place in (places | {"overview": {}, "scenarios": {"name": "phone"}, "results": {}}).items():
        show(view=view, **place)
        expect(page.locator(f"#to-{view}")).to_have_attribute("aria-current", "page")
        settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, view
    press(page, "Light or dark")
    other = "rgb(244, 245, 248)" if theme == "dark" else "rgb(16, 19, 25)"
    expect(page.locator("html")).to_have_css("background-color", other)
