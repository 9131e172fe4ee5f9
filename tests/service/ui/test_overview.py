"""The console's overview and first steps, in headless Chromium against real servers."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import ROOT
from harness.servers import SPLITREC, clean_environment, free_port, running, serving, wait_until
from tests.support.commands import splitrec
from tests.support.console import KEY, press, settled, titles_of
from tests.support.data import T0
from tests.support.replies import ok, post
from tests.support.small_shop import write_shop
from tests.support.web import serving_folder

pytestmark = pytest.mark.slow


def test_it_shows_the_stores_figures_and_what_is_wrong_also_after_a_restart(page, bundle_path, tmp_path):
    store, feed = f"sqlite:///{tmp_path}/store.db", tmp_path / "feed.csv"
    with serving(bundle_path, store) as server:
        ok(server.put("/scenarios/home", json={}))
        click = {"user": "u", "item": "tent", "recommendation": ok(server.get("/recommend/u?scenario=home"))["id"]}
        ok(server.post("/events", json=[click, {"user": "u", "item": "tent", "type": "purchase", "value": 89.9}]))
        post(server, "u", "unknown-1", "unknown-2", "unknown-3")
        assert server.post("/events", json={"user": "u"}).status_code == 422
        feed.write_text("item,title\ntent,Tent\n")
        assert splitrec("import", "--items", feed, "--replace", "--url", server.url).returncode == 1
    with serving(bundle_path, store) as server:
        page.clock.install()
        page.goto(server.url)
        expect(page.locator(".chart strong")).to_have_text(["5", "1", "1", "89.9"])
        expect(page.locator("#health strong")).to_contain_text(
            ["The model is stale", "failed today: 1.", "3 of today's 5 events", "The last catalog sync changed nothing"]
        )
        expect(page.get_by_role("row", name="not in the catalog").locator(".number")).to_have_text(["3", "3"])
        expect(page.locator(".runs")).to_contain_text("1 item in the feed")
        expect(page.locator("#trending a")).to_have_text(titles_of(server.get("/recommend/nobody?strategy=trending")))

        post(server, "u", "tarp")
        page.locator("#health strong").first.select_text()
        page.clock.fast_forward(10_000)
        settled(page)
        assert page.evaluate("String(getSelection())").startswith("The model is stale")
        page.evaluate("getSelection().empty()")
        page.clock.fast_forward(10_000)
        expect(page.locator(".chart strong").first).to_have_text("6")

        with closing(sqlite3.connect(tmp_path / "store.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            press(page, "Refresh")
            expect(page.locator("#health")).to_contain_text("Events cannot be stored")


def test_a_full_redis_is_not_healthy(page, redis_servers, tmp_path):
    with redis_servers.RedisServer() as redis, serving(tmp_path, redis.url) as server:
        page.goto(server.url)
        expect(page.locator("#health")).to_contain_text("Healthy")
        redis.client.config_set("maxmemory", 1)
        press(page, "Refresh")
        expect(page.locator("#health")).to_contain_text("Events cannot be stored")
        expect(page.locator(".chart")).to_have_count(4)


def test_the_first_steps_work_as_shown_from_an_empty_service_to_a_widget(page, tmp_path):
    shop, port = write_shop(tmp_path, end_s=T0, shoppers=30), free_port()
    shop.items.rename(tmp_path / "my shop's items.csv")
    shutil.copy(ROOT / "client-js/splitrec.js", tmp_path)
    variables = {"SPLITREC_ADMIN_KEYS": KEY, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    serve = [*SPLITREC, "serve", "--store", "sqlite:///shop.db", "--port", port]

    def commands(step):
        return page.locator(f"#step-{step} pre").all_text_contents()

    def run(*lines):
        script = "\n".join([*commands("key"), *lines]).replace("curl ", "curl -sSf ")
        quick = {"SPLITREC_EPOCHS": "1", "SPLITREC_SET": "width=8"}
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=tmp_path, text=True, env=clean_environment(**variables, **quick)
        )

    page.add_init_script(f"sessionStorage.setItem('key', '{KEY}')")
    with serving_folder(tmp_path) as site:
        with running(serve, port, cwd=tmp_path, **variables) as server:
            page.goto(server.url)
            expect(page.get_by_text("There is none yet")).to_be_visible()
            page.get_by_role("link", name="Load your catalog").click()
            page.locator("#step-catalog").get_by_label("Its file").fill("my shop's items.csv")
            assert KEY not in page.locator("main").inner_text()
            for step in ("catalog", "events", "model"):
                expect(page.locator(f"#step-{step}")).not_to_contain_text("Done")
                run(*commands(step))
                wait_until(lambda: step != "model" or ok(server.get("/health/live"))["model"] != "untrained", "a model")  # noqa: B023
                press(page, "Refresh")
                expect(page.locator(f"#step-{step}")).to_contain_text("Done")
            page.get_by_label("Your site").fill(site)
            allow, save, sign, snippet = commands("widget")
            variables |= dict(line.split("=", 1) for line in run(allow, "env | grep -E '_(TOKEN|CORS)_'").splitlines())
        with running(serve, port, cwd=tmp_path, **variables) as server:
            run(save)
            (tmp_path / "index.html").write_text(snippet.replace("TOKEN", run(sign).strip()))
            page.goto(site)
            expect(page.locator("#splitrec-home a")).to_have_count(8)
            page.locator("#splitrec-home a").first.click()
            server.headers["Authorization"] = f"Bearer {KEY}"
            wait_until(lambda: ok(server.get("/stats"))["days"][-1]["clicks"], "the click")
            page.goto(server.url)
            expect(page.locator(".runs strong")).to_have_text(["Published", "Synced"])
            expect(page.get_by_text("The next step")).to_have_count(0)
