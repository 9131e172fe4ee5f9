"""Simulated shoppers on real pages, through trouble of every kind. Each count must equal the simulator's own.

SPLITREC_TEST_FIREFOX names a Firefox to run it in, in place of Chromium.
"""

import os
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest

from harness.servers import serving, wait_until
from tests.support.firefox import firefox
from tests.support.replies import ok
from tests.support.shop_site import shop_site
from tests.support.tokens import ADMIN_KEY, TOKEN_FLAGS, bearer

TROUBLES = (None, "outage", "lost replies", "expired token")
AFTERWARDS = ("back", "closes the tab", "logs in")
VARIANTS = [{"name": "personal", "share": 0.5}, {"name": "newest", "share": 0.5, "settings": {"strategy": "newest"}}]


@pytest.fixture(scope="module")
def any_browser(request):
    path = os.environ.get("SPLITREC_TEST_FIREFOX")
    with firefox(path) if path else nullcontext(request.getfixturevalue("browser")) as found:
        yield found


def wait_for(page, name):
    wait_until(lambda: page.title() == f"ready {name}", f"the page {name}", 20)


def opened(context, site):
    (page := context.new_page()).goto(site.url)
    wait_for(page, "home")
    return page


class Shopper:
    """Each of their deeds goes into the record with the scenario whose list it is owed to."""

    def __init__(self, site, server, context, record, name):
        self.site, self.server, self.context, self.record, self.name = site, server, context, record, name
        self.last_clicked = {}

    def click(self, page, scenario, place):
        item = page.text_content(link := f"a:nth-child({1 + place})")
        page.click(link, no_wait_after=True)
        self.record.append((self.name, "click", scenario, 0))
        self.last_clicked[item] = scenario
        return item

    def buy(self, item, cents, returned_cents):
        order = {"user": self.site.user, "item": item, "type": "purchase", "value": cents / 100, "id": f"order {item}"}
        refund = order | {"type": "refund", "value": returned_cents / 100, "id": f"refund {item}"}
        for event in [order, order, *([refund, refund] if returned_cents else [])]:
            ok(self.server.post("/events", json=event, headers={"Connection": "close"}))
        self.record.append((self.name, "goal", self.last_clicked.get(item), cents - returned_cents))

    def visit(self, trouble, afterwards, rng):
        site = self.site
        site.user, site.merge_from, site.token_s = self.name, None, 3 if trouble == "expired token" else 3600
        page = opened(self.context, site)
        site.trouble = trouble
        time.sleep(3 * (trouble == "expired token"))
        if afterwards == "closes the tab":  # before the link has led anywhere
            page.evaluate("window.addEventListener('click', (event) => event.preventDefault())")
        item = self.click(page, "home", int(rng.integers(3)))
        if afterwards == "closes the tab":
            page.close()
        else:
            wait_for(page, item)
        if not trouble and afterwards != "closes the tab":
            wait_for(page, item := self.click(page, "product", 0))
            page.go_back(wait_until="commit")
        self.buy(item, int(rng.integers(100, 9000)), int(rng.choice([0, 50, 100])))  # perhaps before its click is in
        site.trouble, site.token_s = None, 3600
        if afterwards == "logs in":
            site.user, site.merge_from = f"{self.name} account", self.name
        if afterwards == "back":
            page.go_back(wait_until="commit")
            wait_for(page, "home")
        else:
            page = opened(self.context, site)
        if afterwards == "logs in":
            page.evaluate(f"window.shop.merge({self.name!r})")
        self.buy("never shown", 700, 0)
        wait_until(
            lambda: page.evaluate("Object.keys(window.localStorage).every((key) => key.endsWith('clicks'))"),
            "the outbox",
            30,
        )


def figures_of(found):
    counts = Counter({name: found[name] for name in ("lists", "clicks", "goals")}, cents=round(100 * found["value"]))
    counts.update(owed=found["attributed"]["goals"], owed_cents=round(100 * found["attributed"]["value"]))
    return counts


@pytest.mark.slow
def test_every_count_and_sum_equals_the_simulators_own(any_browser, bundle_path, redis_url):
    rng, record = np.random.default_rng(0), []
    with (
        shop_site() as site,
        serving(
            bundle_path, redis_url, *TOKEN_FLAGS, "--key-prefix", "pages", "--workers", 2, "--cors-origins", site.url
        ) as server,
    ):
        site.service = server.url
        server.headers.update(bearer(ADMIN_KEY))
        ok(server.put("/items", json=[{"item": f"new-{number}", "categories": ["Camping"]} for number in range(9)]))
        ok(server.put("/scenarios/home", json={"settings": {"k": 4, "category": ["Camping"]}, "variants": VARIANTS}))
        ok(server.put("/scenarios/product", json={"settings": {"k": 3, "strategy": "similar"}}))
        for number, (trouble, afterwards) in enumerate(product(TROUBLES, AFTERWARDS)):
            context = any_browser.new_context()
            Shopper(site, server, context, record, f"shopper {number}").visit(trouble, afterwards, rng)
            context.close()
        time.sleep(1.5)
        assert not [url for url in site.urls if "token" in url]

        places, by_variant = {}, defaultdict(Counter)  # a shopper stays in the variant of their first list
        for listed in site.lists:
            shopper, scenario = listed["user"].removesuffix(" account"), listed["scenario"]
            by_variant[places.setdefault((shopper, scenario), (scenario, listed["variant"] or "default"))]["lists"] += 1
        whole = Counter(lists=len(site.lists))
        for shopper, deed, scenario, cents in record:
            done = Counter(clicks=1) if deed == "click" else Counter(goals=1, cents=cents)
            owed = Counter(owed=1, owed_cents=cents) if deed == "goal" and scenario else Counter()
            whole.update(done + owed)
            by_variant[places.get((shopper, scenario))].update(done if deed == "click" else owed)
            by_variant[places[shopper, "home"]].update(done if deed == "goal" else {})

        for scenario in ("home", "product"):
            results = ok(server.get(f"/scenarios/{scenario}/results"))
            for variant in results["variants"]:
                place, found = (scenario, variant["name"]), figures_of(variant)
                if scenario == "product":  # who saw it before or after buying depends on the browser's pace
                    del found["goals"], found["cents"]
                assert (variant["users"], found) == (list(places.values()).count(place), by_variant[place])
            assert sum(map(figures_of, results["days"]), Counter()) == sum(
                map(figures_of, results["variants"]), Counter()
            )
        days = ok(server.get("/stats"))["days"]
        assert sum(map(figures_of, days), Counter()) == whole
        users = [
            f"shopper {number}{end}" for number in range(len(TROUBLES) * len(AFTERWARDS)) for end in ("", " account")
        ]
        events = [event for user in users for event in ok(server.get(f"/users/{user}"))["events"]]
        assert sum(event["type"] == "view" for event in events) == whole["clicks"]
