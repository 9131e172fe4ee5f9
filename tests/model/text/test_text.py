"""What a query finds, and in which order."""

import random
from itertools import pairwise

import numpy as np
import pytest

from splitrec.model.attributes.filters import parse_filter
from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from splitrec.model.text.index import GRADE_GAP, TextIndex
from tests.support.pipelines import NOW_US, RETRIEVERS, live_pipeline

TITLES = [
    *("CHATEAU sign", "Sun hat", "Hatch cover", "Spring clamp", "Tube amp", "Amplifier stand", "A/B switch"),
    *("ABS case", "Boss DS-1 Distortion", "Boss DS2", 'Jack plug 1/4"', "Plug, 4 in 1", "Cable 10ft", "Cable 20 feet"),
    *("Café crème", "Steak knives", "AA batteries", "Tea light holder", "Lunchbox", "D'Addario strings", "T-Shirt"),
    *("Red scarf", "Red wool hat", "Men’s coat", "Bottle 1,5 l", "帐篷 两人", "Палатка", "Straße"),
]


def index_of(titles, language="english", fields=None):
    catalog = LiveCatalog(Catalog([f"SKU-{number}" for number in range(len(titles))], titles, [[]] * len(titles)))
    (index := TextIndex(catalog, language, fields)).catch_up()
    return catalog, index


@pytest.fixture(scope="module")
def find():
    _, index = index_of(TITLES)
    return lambda text: [TITLES[row] for row in index.find(text).best_first]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("hat", ["Sun hat", "Red wool hat", "Hatch cover"]),
        ("HATS ", ["Sun hat", "Red wool hat"]),
        ("amp", ["Tube amp", "Amplifier stand"]),
        ("red hat", ["Red wool hat"]),
        ("the hat in red", ["Red wool hat"]),
        ("A/B", ["A/B switch"]),
        *(
            (text, ["Boss DS-1 Distortion"])
            for text in ("DS-1", "ds1", "ds 1", "distorsion", "boss distrotion", "disto")
        ),
        *((text, ['Jack plug 1/4"']) for text in ('1/4"', "1/4 inch", "¼” plug", "1/4")),
        *((text, ["Cable 10ft"]) for text in ("10' cable", "cable 10 feet", "10-foot")),
        ("4-in-1", ["Plug, 4 in 1"]),
        ("1.5 l", ["Bottle 1,5 l"]),
        ("cafe creme", ["Café crème"]),
        ("knife", ["Steak knives"]),
        ("battery", ["AA batteries"]),
        ("tealights", ["Tea light holder"]),
        ("lunch box", ["Lunchbox"]),
        ("daddario", ["D'Addario strings"]),
        ("tshirt", ["T-Shirt"]),
        ("mens coats", ["Men’s coat"]),
        ("帐篷", ["帐篷 两人"]),
        ("ПАЛАТКА", ["Палатка"]),
        ("strasse", ["Straße"]),
        (" sku-4", ["Tube amp"]),
        ("scarf xyzzy", ["Red scarf"]),
        ("title:scarf*", ["Red scarf"]),
        *((text, []) for text in ("xyzzy", "*", "ds-9", ".*", '"(')),
    ],
)
def test_what_a_query_finds(find, query, expected):
    assert find(query) == expected


@pytest.mark.parametrize(
    ("language", "title", "query"),
    [("german", "Zelte für Häuser", "haus "), ("german", "Campingzelt", "zelte"), ("french", "Chevaux", "cheval ")],
)
def test_other_languages(language, title, query):
    matches = index_of([title, "x"], language)[1].find(query)
    assert matches.items.tolist() == [0]


def test_any_text_is_a_query(find):
    rng, parts = random.Random(0), [*"\\\"'()[]{}*?+-/:^~. \0\n", "AND", "hat", "1", "é", "😀", "ﷺ", "x" * 90, "İ"]
    for _ in range(300):
        found = find("".join(rng.choices(parts, k=rng.randrange(1, 30)))[:256])
        assert len(found) == len(set(found))


def test_it_follows_the_catalog_and_keeps_to_its_fields():
    catalog, whole = index_of(["Tent"])
    public = TextIndex(catalog, "english", frozenset(["brand"]))
    fields = {"brand": "Nord", "supplier": "Acme", "description": "Far from the city, " * 9 + "a stove warms."}
    for change, query, expected in [
        (lambda: catalog.put("a", "Lamp", ["Lights"], True, fields), "nord", [["a"], ["a"]]),
        (lambda: None, "acme", [["a"], []]),
        (lambda: None, "light", [["a"], []]),
        (lambda: catalog.put("b", "Camp stove", [], True), "stove", [["b", "a"], ["b"]]),
        (lambda: catalog.put("SKU-0", "Tarp", [], True), "tent", [[], []]),
        (lambda: (catalog.delete("b"), catalog.put("c", "Mug", [], True)), "stove", [["a"], []]),
    ]:
        change()
        for index, items in zip((whole, public), expected, strict=True):
            index.catch_up()
            assert [catalog.ids[row] for row in index.find(query).best_first] == items, query


@pytest.mark.parametrize("retriever", [*RETRIEVERS, "no model"])
def test_the_match_comes_first_under_every_rule_and_pages_agree(retriever, bundle, tmp_path_factory):
    rng = np.random.default_rng(0)
    pipeline = (
        live_pipeline(retriever, bundle, tmp_path_factory) if retriever in RETRIEVERS else Pipeline.of(starter_bundle())
    )
    catalog, titles = (
        pipeline.catalog,
        rng.choice(["Lamp", "Big brass lamp", "Lampshade", "Rug"], 2400, p=[0.01, 0.01, 0.6, 0.38]),
    )
    catalog.put_all(
        {f"x{at}": (title, ["Camping"], at % 9 > 0, {"n": at % 3}) for at, title in enumerate(titles.tolist())}
    )
    pipeline.live.catch_up()
    matches = pipeline.texts.of(None).find("lamp")
    grades = dict(zip((catalog.ids[row] for row in matches.items), matches.penalties // GRADE_GAP, strict=True))
    for length in (0, 5):
        events = History(rng.integers(40, size=length), NOW_US - 10**7 + np.arange(length))
        states, (allocation,) = pipeline.runtime.advance(pipeline.runtime.start([""]), [events])
        user = states, [ThreadedHistory(events, allocation.threads)]
        for where in (None, parse_filter({"n": 1})):

            def ask(k, offset=0, where=where, user=user):
                request = RecommendRequest("u", NOW_US, k, offset, filters=Filters(where=where), query="lamp")
                (rows,) = pipeline.recommend([request], *user)
                return [entry.item for entry in rows[0].items], rows.total

            rows = {item: catalog.find(item) for item in grades}
            eligible = [
                item
                for item, row in rows.items()
                if catalog.available[row] and (not where or catalog.fields.get(row, "n") == 1)
            ]
            listed, total = ask(200)
            assert (total, set(listed) <= set(eligible)) == (len(eligible), True)
            assert [grades[item] for item in listed] == sorted(grades[item] for item in eligible)[:200]
            assert [item for a, b in pairwise([0, 10, 40, 200]) for item in ask(b - a, a)[0]] == listed
