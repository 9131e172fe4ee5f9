"""The inspector page, in headless Chromium against the real server."""

import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from benchmarks.servers import serving
from tests.support.data import FILLERS, SHOP_ITEMS, T0
from tests.support.replies import ok, post, threads

KEY = "admin-0123456789abcdef"
MARKUP = '<img src=x onerror="window.ran=1"></bdi><script>window.ran=1</script>&amp;'
MIXED = [(item, T0 + at) for at, item in enumerate(["tent", "coffee-beans", "unheard-of", "tarp"])]


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    file = tmp_path_factory.mktemp("inspector") / "store.db"
    with serving(bundle_path, f"sqlite:///{file}", "--admin-keys", KEY) as server:
        server.headers["Authorization"], server.file = f"Bearer {KEY}", file
        post(server, "ann", *MIXED)
        yield server


@pytest.fixture
def show(page, server):
    """Opens the page at a place, and gives it the key."""

    def show(**place):
        page.goto(f"{server.url}/ui#{urlencode(place)}")
        page.get_by_label("Admin key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#list li")).to_have_count(12)

    yield show
    assert all(url.startswith(server.url + "/") and KEY not in url for url in page.requested)


def test_it_asks_for_a_key_and_then_shows_a_user(page, server):
    reply = page.goto(server.url + "/ui")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert "unsafe" not in reply.headers["content-security-policy"]
    for key, outcome in (("wrong", "That is not an admin key"), (KEY, "4 events in 2 threads")):
        page.get_by_label("Admin key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome)).to_be_visible()
    assert page.url.endswith("#user=ann")


def test_lanes_decision_and_list_are_the_services(page, server, show):
    show(user="ann")
    expect(page.locator(".lane[role=group] .label bdi")).to_have_text(["Camping", "Coffee", "Unallocated"])
    explained = ok(server.get("/threads/ann?explain=true"))["threads"][0]["events"][-1]
    rival = max(explained["explain"]["threads"], key=lambda rival: rival["coherence"])
    expect(page.locator(".verdict")).to_contain_text("Joined")
    expect(page.locator("tr.chosen .number")).to_have_text(
        [f"{rival[n]:.2f}" for n in ("similarity", "tau", "coherence")]
    )
    expect(page.locator("th.scale")).to_have_text("ε = 0.5")
    for reason, color in (("because of Tarp", "color-0"), ("because of Coffee beans", "color-1")):
        expect(page.locator("#list li", has_text=reason).first).to_have_class(color)


def test_the_keyboard_moves_the_selection_and_the_url_keeps_it(page, show):
    show(user="ann")
    page.locator(".mark[tabindex='0']").focus()
    for key, text in (("ArrowLeft", "in no thread"), ("Home", "no thread yet"), ("ArrowDown", "Coffee beans")):
        page.keyboard.press(key)
        expect(page.locator("#decision")).to_contain_text(text)
    page.reload()
    expect(page.locator("#decision h2")).to_have_text("Coffee beans")


def test_a_list_can_be_for_the_time_of_the_last_event(page, show):
    show(user="ann")
    page.get_by_label("Just after the last event").check()
    expect(page.locator("#list-note")).to_have_text("For 5 Jan 2026, 10:00:03 UTC")
    assert page.url.endswith("then=1")


def test_markup_in_titles_and_ids_is_text(page, server, show):
    user = f"../{MARKUP}#?"
    ok(server.put("/items", json=[{"item": item, "title": MARKUP, "categories": [MARKUP]} for item in FILLERS[:9]]))
    events = [{"item": item, "id": MARKUP + item[:9], "type": MARKUP} for item in (MARKUP, FILLERS[0])]
    ok(server.post("/events", json=[{"user": user, **event} for event in events]))
    show(user=user)
    expect(page.get_by_label("User", exact=True)).to_have_value(user)
    for place in ("#decision h2", ".lane[role=group] .label bdi", "#list .quiet bdi"):
        expect(page.locator(place).first).to_have_text(MARKUP)
    page.get_by_role("link", name="Playground").click()
    page.get_by_label("Catalog").fill("onerror")
    expect(page.locator("#found button")).to_have_text([MARKUP] * 9)
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_playground_opens_threads_and_stores_nothing(page, server, show):
    def rows():
        with closing(sqlite3.connect(server.file)) as db:
            return list(db.iterdump())

    before = rows()
    show(view="playground")
    expect(page.locator("#list-note")).to_contain_text("Trending and popular")
    for title, summary in (("Tent", "1 event in 1 thread"), ("Coffee beans", "2 events in 2 threads")):
        page.get_by_label("Catalog").fill(title)
        page.locator("#found").get_by_role("button", name=title, exact=True).click()
        expect(page.locator("#summary")).to_have_text(summary)
    expect(page.locator("#list")).to_contain_text("because of Coffee beans")
    for _ in range(13):
        page.get_by_role("button", name="A month").click()
    page.locator("#found").get_by_role("button", name="Coffee beans", exact=True).click()
    expect(page.locator("#summary")).to_have_text("3 events in 3 threads")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#summary")).to_have_text("2 events in 2 threads")
    assert rows() == before


@pytest.mark.parametrize("width", [360, 1400])
def test_a_thousand_events_at_few_times_each_have_a_place_on_the_screen(page, server, show, user, width):
    events = [{"item": SHOP_ITEMS[n * 7 % 120], "timestamp": T0 + n // 250, "id": n} for n in range(1000)]
    ok(server.post("/events", json=[{"user": user, **event} for event in events]))
    page.set_viewport_size({"width": width, "height": 900})
    show(user=user)
    lefts = page.locator(".mark").evaluate_all("marks => marks.map(mark => mark.getBoundingClientRect().left)")
    assert len(set(lefts)) == 1000
    assert max(lefts) < width == page.evaluate("document.documentElement.scrollWidth")
    assert page.locator(".lane[role=group]").count() <= 12
    page.get_by_role("button", name="older threads").click()
    expect(page.locator(".retired")).to_have_count(sum(not each["active"] for each in threads(server, user)["threads"]))


def test_empty_and_error_states_say_what_happened(page, show):
    show(user="nobody")
    expect(page.locator("#timeline")).to_have_text("This user has no events.")
    page.context.set_offline(True)
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#views")).to_be_visible()


def test_the_page_follows_the_systems_theme_until_told(page, show):
    page.emulate_media(color_scheme="dark")
    show(user="ann")
    expect(page.locator("html")).to_have_css("background-color", "rgb(16, 19, 25)")
    page.get_by_role("button", name="Light or dark").click()
    expect(page.locator("html")).to_have_css("background-color", "rgb(244, 245, 248)")
