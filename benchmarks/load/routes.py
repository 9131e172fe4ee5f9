"""Every route and strategy under load, one after another."""

from statistics import median

from benchmarks.load import rules
from benchmarks.load.shop import EVENT, Goods, Shop, open_shop
from benchmarks.results import Result
from harness.rig import Load, in_turn

PLAIN = "`GET /recommend`"
_SECONDS, _PLAIN_EVERY = 2, 8


def loads(shop: Shop) -> dict[str, Load]:
    """Those that change what is stored come last."""
    goal, visit = shop.goods.types[-1] if shop.goods.types else "purchase", '"events": [[{"item": "item-<item>"}]]'
    queries = {
        "`k=100`": "k=100",
        "`goal`": f"goal={goal}",
        "`include_seen`": "include_seen=true",
        "`category`, with 1% of the items": "category=category-<percent>",
        "a filter, a boost and a cap": rules.query()[1:],
        "a scenario's experiment": "scenario=plain",
        "a scenario, its rules and `rotate`": "scenario=home&rotate=0.2",
        "`pins`": "pins=%7B%22item%22:%22item-7%22,%22position%22:2%7D",
        "`fields=*`": "fields=*",
        "`variety`": "variety=0.5",
        "`diversity`": "diversity=0.5",
        "`explore`": "explore=0.2",
        "`query`, with 1% of the items": "query=category-<percent>",
        "`weigh_by`": "weigh_by=price",
        **{f"`strategy={name}`": f"strategy={name}" for name in ("trending", "bestsellers", "newest", "recent")},
        **{f"`strategy={name}`": f"strategy={name}&item=item-<item>" for name in ("similar", "together")},
    }
    columns = '{"user": [["old-<new>"]], "item": [["item-<item>"]], "timestamp": [[<time>]]}'
    lists = '[{}, {"strategy": "similar"}, {"strategy": "together"}]'
    page = f'{{"user": "user-<user>", "item": "item-<item>", "lists": {lists}}}'
    change = '{"item": "item-<item>", "attributes": {"price": <fraction>}}'
    return {
        **{f"… with {name}": shop.lists(f"?{query}") for name, query in queries.items()},
        "… for a visitor with 5 events": shop.load("/recommend", "POST", f"{{{visit}}}", repeats=5),
        "… of 100 `candidates`": shop.load(
            "/recommend", "POST", '{"user": "user-<user>", "candidates": [["item-<item>"]]}', repeats=100
        ),
        "`GET /rows`": shop.load("/rows/user-<user>"),
        "`POST /page`, with a plain list, `similar` and `together`": shop.load("/page", "POST", page),
        "… with three plain lists": shop.load("/page", "POST", '{"user": "user-<user>", "lists": [{}, {}, {}]}'),
        "`GET /facets`": shop.load("/facets/user-<user>"),
        "`GET /similar`": shop.load("/similar/item-<item>"),
        "`POST /why-not`": shop.load(
            "/why-not", "POST", '{"item": "item-<item>", "request": {"user": "user-<user>"}}', connections=2
        ),
        "`GET /threads`": shop.load("/threads/user-<user>", connections=8),
        "`GET /users`": shop.load("/users/user-<user>", connections=8),
        "`GET /items/{item}`": shop.load("/items/item-<item>"),
        "`GET /items`, a page of 100": shop.load("/items?after=item-<item>", connections=4),
        "`GET /scenarios/{name}/results`": shop.load("/scenarios/home/results", connections=8),
        "`GET /stats`": shop.load("/stats", connections=8),
        "`GET /model`": shop.load("/model"),
        "`GET /metrics`": shop.load("/metrics", connections=1),
        "`POST /events`": shop.load("/events", "POST", EVENT),
        "… with 500": shop.load("/events", "POST", f"[[{EVENT}]]", repeats=500, connections=2),
        "`POST /events/import`, with 500": shop.load("/events/import", "POST", columns, repeats=500, connections=2),
        "`PUT /items`": shop.load("/items", "PUT", change, connections=8),
        "… with 100": shop.load("/items", "PUT", f"[[{change}]]", repeats=100, connections=2),
        "`POST /users/merge`": shop.load(
            "/users/merge", "POST", '{"from": "user-<user>", "into": "merged-<new>"}', connections=8
        ),
        "`DELETE /users`": shop.load("/users/newcomer-<user>", "DELETE", connections=8),
    }


def measure(goods: Goods) -> Result:
    """Requests a second. A plain list is measured again and again between the others, while the users are unchanged."""
    with open_shop(goods) as shop:
        shop.fill()
        plain, found, is_changed = [], {}, False
        for number, (name, load) in enumerate(loads(shop).items()):
            is_changed |= load.path == "/events"
            if number % _PLAIN_EVERY == 0 and not is_changed:
                plain.append(in_turn({"": shop.lists()}, 1, _SECONDS)[""]["per_s"])
            if "query=" in load.path:  # the first search waits for the index
                shop.service.get("/recommend/user-0?query=a", timeout=600).raise_for_status()
            found[name] = in_turn({name: load}, 1, _SECONDS)[name]["per_s"]
            print(f"  {name}: {found[name]:.0f}/s", flush=True)
    return {"items": goods.size, "per_s": {PLAIN: median(plain), **found}}
