"""`import --items FEED --replace` makes the catalog equal the feed, unless the feed looks broken."""

import gzip
import json
import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from splitrec_client import Client

from harness import ROOT
from harness.servers import free_port, running, serving
from tests.support.commands import assert_fails
from tests.support.files import lines_of, write
from tests.support.web import serving_files

pytestmark = pytest.mark.slow

HEADER = "id,title,availability,price,sale_price,link\n"
FEED = HEADER + "".join(f"p{n},Thing {n},in stock,{n}.50 EUR,{'1.00 EUR' * (n == 1)},/p{n}\n" for n in range(9))


@pytest.fixture(scope="module")
def server(tmp_path_factory, redis_url):
    with serving(tmp_path_factory.mktemp("no-model"), redis_url, "--key-prefix", "feeds") as server:
        yield server


@pytest.fixture
def sync(cli, server):
    def run(feed, *flags, name="feed.csv"):
        place = feed if feed.startswith("http") else write(name, feed)
        return cli("import", "--items", place, "--replace", "--url", server.url, *flags)

    assert run(FEED, "--force").returncode == 0
    return run


def catalog_of(server):
    with Client(server.url) as client:
        return {item["item"]: item for item in client.items() if item["available"]}


def test_it_writes_only_what_has_changed_and_says_what(sync, server):
    assert "9 unchanged, 0 new, 0 changed, 0 missing and now unavailable\nWrote 0 items" in sync(FEED).stdout
    before = catalog_of(server)
    changed = re.sub("p2,.*\n", "", FEED.replace("1.00 EUR,/p1", ",")) + "q,New,in stock,3.00 EUR,,\n"
    assert "  Missing: 'p2'\n  New: 'q'\n" in sync(changed, "--dry-run").stdout
    assert catalog_of(server) == before
    assert "7 unchanged, 1 new, 1 changed, 1 missing" in sync(changed).stdout
    after = catalog_of(server)
    assert (after["p1"], after.keys() ^ before.keys()) == (
        before["p1"] | {"url": None, "attributes": {"price": 1.5}},
        {"p2", "q"},
    )
    sync(FEED)
    assert catalog_of(server) == before


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        (HEADER, "has no items"),
        (FEED[:-20], "middle of a row|neither true nor false"),
        (FEED[:-13], "middle of a row"),
        (FEED[: FEED.index("p5")], "take away 4 of the 9"),
        (FEED.replace("in stock", "out of stock"), "take away 9 of the 9"),
        (FEED.replace("8.50 EUR", "ask us"), "text in place of a number"),
        (FEED.replace("title", "titel"), "clear the title"),
        ("<html><body>Please log in</body></html>", "no products"),
    ],
    ids=range(8),
)
def test_a_feed_that_looks_broken_changes_nothing(sync, server, feed, cause):
    before, result = catalog_of(server), sync(feed)
    assert (result.returncode, bool(re.search(cause, result.stderr)), catalog_of(server)) == (1, True, before)


def test_a_column_that_cannot_be_read_clears_nothing(sync, server):
    assert "Wrote 0 items" in sync(re.sub(r"\d\.50 EUR", '"1,200"', FEED)).stdout


def test_a_url(sync, server):
    content = FEED.replace("Thing 3", "Other").encode()
    with serving_files({"/feed": gzip.compress(content), "/cut.csv": (content[:200], len(content))}) as url:
        for path, cause in (("/cut.csv", "could not be fetched whole"), ("/gone", "answered 404")):
            assert_fails(result := sync(f"{url}{path}?token=secret"), cause)
            assert "secret" not in result.stderr
        assert "1 changed" in sync(f"{url}/feed?token=secret").stdout
    assert catalog_of(server)["p3"]["title"] == "Other"


def test_after_any_feed_the_catalog_equals_it(sync, server):
    rng, values = random.Random(0), [1, True, 0, False, 2.5, "1", "é", ["a"], ["a", "b"]]
    for _ in range(6):
        feed = [
            {"item": item, "title": rng.choice(["A", None]), "categories": rng.sample("xyz", rng.randrange(3))}
            | {"attributes": {name: rng.choice(values) for name in rng.sample("abc", rng.randrange(3))}}
            for item in rng.sample(["10", "9", "Z", "a", "é", "\uffee", "😀", "a b"], 5)
        ]
        assert sync(lines_of(feed), "--force", name="feed.jsonl").returncode == 0
        found = {item: {name: stored[name] for name in feed[0]} for item, stored in catalog_of(server).items()}
        assert json.dumps(found, sort_keys=True) == json.dumps({item["item"]: item for item in feed}, sort_keys=True)
        assert "Wrote 0 items" in sync(lines_of(feed), name="feed.jsonl").stdout


def test_the_manuals_way_from_segment_and_a_feed_to_a_list(cli):
    """The page's own commands and code run, on a free port."""
    page = (ROOT / "docs/connecting.md").read_text(encoding="utf-8").partition("\n## ")[0]
    port, products = (
        free_port(),
        (f"<item><g:id>{item}</g:id><g:title>A {item}</g:title></item>" for item in ("tent", "tarp")),
    )
    feed = f'<rss xmlns:g="http://base.google.com/ns/1.0"><channel>{"".join(products)}</channel></rss>'
    with serving_files({"/feed.xml": feed.encode()}) as shop:
        page = page.replace(":8000", f":{port}").replace("https://shop.example", shop)
        (_, start), *steps = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        keys, _, serve = start.strip().rpartition("\n")
        variables = subprocess.check_output(["sh", "-c", f"{keys}\nenv"], text=True, env={"PATH": path})
        variables = dict(line.split("=", 1) for line in variables.splitlines()) | {"SPLITREC_PORT": str(port)}
        with running(shlex.split(serve), port, **variables):
            for language, code in steps:
                command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
                printed = subprocess.check_output(command, text=True, env=variables)
    assert [(entry["item"], entry["title"]) for entry in json.loads(printed)["items"]] == [("tarp", "A tarp")]
