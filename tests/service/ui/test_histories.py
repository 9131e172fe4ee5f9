"""The console's users and playground, in headless Chromium against the real server."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness.servers import serving
from tests.support.console import KEY, MARKUP, MIXED, press, settled
from tests.support.data import FILLERS, SHOP_ITEMS, T0
from tests.support.replies import items_of, ok, post, threads

pytestmark = pytest.mark.slow

TICKS = "ticks => ticks.map(tick => [tick.style.getPropertyValue('--at'), tick.innerText])"
IS_LEFT_TO_THE_BROWSER = """press => document.activeElement.dispatchEvent(
  new KeyboardEvent("keydown", {...press, bubbles: true, cancelable: true}))"""


def test_it_asks_for_a_key_and_then_shows_a_user(page, server):
    reply = page.goto(server.url + "/ui#user=ann")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert "unsafe" not in reply.headers["content-security-policy"]
    for key, outcome in (("wrong", "That is not an admin key"), (KEY, "4 events in 2 interests")):
        page.get_by_label("Admin key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome)).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_label("Admin key")).to_be_focused()
    assert KEY not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_lanes_decision_and_list_are_the_services(page, server, show):
    show(user="ann")
    expect(page.locator(".lane[role=group] .label bdi")).to_have_text(["Camping", "Coffee", "In no interest"])
    explained = ok(server.get("/threads/ann?explain=true"))["threads"][0]["events"][-1]
    rival = max(explained["explain"]["threads"], key=lambda rival: rival["coherence"])
    expect(page.locator(".verdict")).to_contain_text("Joined")
    figures = [f"{rival[name]:.4f}" for name in ("similarity", "tau", "coherence")]
    expect(page.locator("tr.chosen .number")).to_have_text(figures)
    page.get_by_text("In the paper's symbols").click()
    expect(page.get_by_text("the time decay τ")).to_be_visible()
    page.get_by_label("Just after the last event").check()
    expect(page.locator("#list-note")).to_have_text("For 5 Jan 2026, 10:00:03 UTC")
    listed = ok(server.get(f"/recommend/ann?k=12&at={T0 + 3}"))["items"]
    expect(page.locator("#list li div > bdi")).to_have_text([own["title"] for own in listed])
    for reason, color in (("because of Tarp", "color-0"), ("because of Coffee beans", "color-1")):
        expect(page.locator("#list li", has_text=reason).first).to_have_class(color)


def test_a_fit_just_short_of_the_bar_reads_as_short_of_it(page, server, show):
    """The gap at which an event stops joining its thread is found by bisection."""

    def opens(gap_s):
        events = [{"item": "tent", "timestamp": T0}, {"item": "tarp", "timestamp": T0 + gap_s}]
        return len(ok(server.post("/threads", json={"events": events}))["threads"]) == 2

    low, high = 0, 10**9
    while high - low > 1000:
        middle = (low + high) // 2
        low, high = (low, middle) if opens(middle) else (middle, high)
    show(view="playground", start=T0, step=["click:tent", f"wait:{high - 60}", "click:tarp"])
    expect(page.locator(".verdict")).to_contain_text("no interest's fit reached the bar, ε = 0.5")
    expect(page.locator("td.number").last).to_have_text("0.4999")


def test_the_keyboard_moves_the_selection_and_the_url_keeps_it(page, show):
    show(user="ann")
    page.locator(".mark[tabindex='0']").focus()
    for key, text in (("ArrowLeft", "in no interest"), ("Home", "no interest yet"), ("ArrowDown", "Coffee beans")):
        page.keyboard.press(key)
        expect(page.locator("#decision")).to_contain_text(text)
    assert page.evaluate(IS_LEFT_TO_THE_BROWSER, {"key": "ArrowLeft", "altKey": True})
    page.reload()
    expect(page.locator("#decision h2")).to_have_text("Coffee beans")


def test_a_stalled_store_shows_nothing_of_the_last_user(page, bundle_path, redis_servers):
    with redis_servers.RedisServer() as redis, serving(bundle_path, redis.url) as server:
        page.goto(server.url)
        expect(page.get_by_role("link", name="Send events")).to_be_visible()
        post(server, "ann", *MIXED)
        post(server, "bob", "capo")
        page.goto(server.url + "/ui#user=ann")
        expect(page.locator("#timeline")).to_contain_text("Camping")
        with redis.frozen():
            page.get_by_label("User", exact=True).fill("bob")
            press(page, "Show")
            expect(page.get_by_text("Loading…")).to_be_visible()
            assert "Camping" not in page.locator("main").inner_text()
            expect(page.get_by_role("alert")).to_contain_text("503")
        expect(page.locator("#list")).to_have_count(0)
        page.wait_for_function("async () => (await fetch('health/ready')).ok")
        press(page, "Try again")
        expect(page.locator("#summary")).to_have_text("1 event in 1 interest")
        redis.kill()
        page.get_by_role("link", name="Overview").click()
        expect(page.get_by_text("Lists and events fail")).to_be_visible()


def test_a_view_says_when_it_was_read_and_an_error_takes_its_place(page, server, show, user):
    post(server, user, "tent")
    show(user=user)
    expect(page.locator(".read-at")).to_contain_text("Read at")
    ok(server.delete(f"/users/{user}"))
    press(page, "Refresh")
    expect(page.locator("#timeline")).to_have_text("This user has no events.")
    page.context.set_offline(True)
    press(page, "Show")
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
    expect(page.locator("#list")).to_have_count(0)
    page.context.set_offline(False)
    post(server, user, "capo", "tent")
    press(page, "Try again")
    expect(page.locator("#summary")).to_contain_text("2 events")


def test_lanes_and_list_are_of_one_moment_while_events_arrive(server, user):
    replies = []
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(lambda: [post(server, user, item) for item in SHOP_ITEMS[:60]])
        while not sending.done():
            replies.append(ok(server.post("/ui/history", json={"user": user, "k": 500})))
    counts = set()
    for reply in replies:
        had = {event["item"] for thread in reply["threads"]["threads"] for event in thread["events"]}
        assert set(SHOP_ITEMS) - set(items_of(reply["list"])) == had
        counts.add(len(had))
    assert len(counts) > 1


def test_a_gone_event_and_an_id_with_spaces_are_explained(page, show):
    show(user="ann", event="trimmed")
    expect(page.get_by_text("The event in this link is gone")).to_be_visible()
    expect(page.locator("#decision")).to_be_hidden()
    page.get_by_label("User", exact=True).fill(" ann ")
    page.keyboard.press("Enter")
    page.locator(".note", has_text="spaces around it").get_by_role("link", name="ann").click()
    expect(page.locator("#summary")).to_have_text("4 events in 2 interests")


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
    page.get_by_label("Find an item").fill("onerror")
    expect(page.locator("#found button")).to_contain_text([MARKUP] * 9)
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_playground_keeps_its_visit_with_true_dates_and_stores_nothing(page, server, show):
    def rows():
        with closing(sqlite3.connect(server.file)) as db:
            return [row for row in db.iterdump() if not re.match('INSERT INTO "(count|activity|totals)', row)]

    def click(title):
        page.get_by_label("Find an item").fill(title)
        expect(page.locator("#found button > bdi").first).to_have_text(title)
        page.locator("#found button").first.click()

    before = rows()
    show(view="playground", start=T0 + 25 * 86400)
    expect(page.locator("#list-note")).to_contain_text("Trending and popular")
    click("Tent")
    click("Coffee beans")
    expect(page.locator("#list")).to_contain_text("because of Coffee beans")
    for wait in ("A day", "A month", "A year"):
        press(page, wait)
    dates = ["31 Jan 2026", "28 Feb 2026", "28 Feb 2027"]
    expect(page.locator("#steps .wait")).to_contain_text(dates)
    page.locator("#found button").first.click()
    expect(page.locator("#summary")).to_have_text("3 events in 3 interests")
    expect(page.locator("#decision")).to_contain_text("28 Feb 2027, 10:02:00 UTC")
    for view in ("Users", "Playground"):
        page.get_by_role("link", name=view).click()
    expect(page.locator("#steps li")).to_have_count(6)
    press(page, "Undo step 5")
    expect(page.locator("#decision")).to_contain_text("28 Feb 2026")
    press(page, "Undo")
    expect(page.locator("#summary")).to_have_text("2 events in 2 interests")
    assert rows() == before


def test_a_visits_item_is_marked_once_it_is_unavailable_or_deleted(page, server, show):
    ok(server.put("/items", json=[{"item": "sold", "title": "Sold out"}, {"item": "gone", "title": "Gone soon"}]))
    show(view="playground", step=["click:tent", "click:sold", "click:gone"])
    ok(server.put("/items", json={"item": "sold", "available": False}))
    ok(server.delete("/items/gone"))
    page.get_by_role("button", name="Refresh").last.click()
    expect(page.locator("#steps li")).to_have_text(["Tent×", "Sold outunavailable×", "Gone soondeleted×"])


@pytest.mark.parametrize("width", [360, 1400])
def test_a_long_history_can_be_searched_and_keeps_the_selection_in_view(page, server, show, user, width):
    events = [{"item": SHOP_ITEMS[n * 7 % 120], "timestamp": T0 + n // 50 * 86400, "id": f"e{n}"} for n in range(1000)]
    ok(server.post("/events", json=[{"user": user, **event} for event in events]))
    page.set_viewport_size({"width": width, "height": 700})
    show(user=user)
    lefts = page.locator(".mark").evaluate_all("marks => marks.map(mark => mark.getBoundingClientRect().left)")
    assert len(set(lefts)) == 1000
    assert max(lefts) < width == page.evaluate("document.documentElement.scrollWidth")
    assert page.locator(".lane[role=group]").count() <= 12
    ticks = page.locator(".axis time").evaluate_all(
        "ticks => ticks.map(t => [t.style.getPropertyValue('--at'), t.innerText])"
    )
    for (start, text), end in zip(ticks, [*(int(tick[0]) for tick in ticks[1:]), 1000], strict=True):
        days = dict.fromkeys(f"{5 + position // 50} Jan 2026" for position in (int(start), end - 1))
        assert text == "\nto ".join(days)
    page.get_by_role("button", name="older interests").click()
    expect(page.locator(".retired")).to_have_count(sum(not each["active"] for each in threads(server, user)["threads"]))
    beans, pots = (sum(own["item"] == item for own in events) for item in ("coffee-beans", "moka-pot"))
    dates = {"2026-01-06": 50, "January 2026": 1000, "06 Jan 2026": 50, "6 Dec": 0, "6 jan": 50}
    for text, found in (dates | {"moka pots": pots, "Jan 7": 50, "coffee-beans": beans, "e501": 1}).items():
        page.get_by_label("Find an event").fill(text)
        expect(page.get_by_text(f"{found:,} event{'s' * (found != 1)} found", exact=True)).to_be_visible()
    page.locator("#events-found button").click()
    assert "event=e501" in page.url
    page.locator(".mark[tabindex='0']").focus()
    for key in ("ArrowRight", "End", "Home", "ArrowRight"):
        page.keyboard.press(key)
        for part in (".mark:focus i", ".verdict"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.9)
    expect(page.locator("#bar")).to_be_in_viewport(ratio=0.9)


def test_a_long_title_can_be_read_whole(page, server, show, user):
    title = "A very long title " * 12 + "that ends here"
    ok(server.put("/items", json={"item": FILLERS[20], "title": title}))
    post(server, user, FILLERS[20])
    page.set_viewport_size({"width": 360, "height": 700})
    is_whole = "e => [...e.getClientRects()].every(r => r.right <= innerWidth) && e.getBoundingClientRect().height > 30"
    for place, parts in (({"user": user}, ["#decision h2", "#list"]), ({"view": "catalog", "q": "ends"}, ["#found"])):
        show(**place)
        settled(page)
        assert all(page.locator(part).get_by_text(title).first.evaluate(is_whole) for part in parts)
