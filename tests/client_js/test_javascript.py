"""The JavaScript client, installed from its packed file, against the real server: in Node, and in the manual's page."""

import json
import shutil
import subprocess
import time
import uuid
from datetime import datetime
from pathlib import Path

import pytest

from harness import ROOT
from harness.servers import serving, wait_until
from tests.conftest import program
from tests.support.replies import ok, stored
from tests.support.tokens import ADMIN_KEY, TOKEN_FLAGS, token_for
from tests.support.web import serving_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, npm = tmp_path_factory.mktemp("project"), program("npm")
    (folder / "package.json").write_text("{}")
    packed = subprocess.check_output([npm, "pack", "--silent", ROOT / "client-js"], cwd=folder, text=True)
    subprocess.run([npm, "install", "--offline", "--no-audit", "--silent", packed.strip()], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def site(project):
    with serving_folder(project) as url:
        yield url


@pytest.fixture(scope="module")
def server(bundle_path, project, site):
    with serving(bundle_path, f"sqlite:///{project}/store.db", *TOKEN_FLAGS, "--cors-origins", site) as server:
        server.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield server


def totals(server, scenario):
    variants = ok(server.get(f"/scenarios/{scenario}/results"))["variants"]
    return [sum(own[figure] for own in variants) for figure in ("users", "clicks", "goals", "value")]


def test_in_node_it_batches_retries_attributes_and_renews_a_token(server, project, user):
    ok(server.put("/scenarios/node", json={}))
    script, user = shutil.copy(Path(__file__).with_name("node_script.mjs"), project), f"größe/{user}"
    arguments = [server.url, ADMIN_KEY, user, token_for(user, exp=1), token_for(user)]
    result = subprocess.run([program("node"), script, *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert (len(stored(server, user)), totals(server, "node")) == (123, [1, 1, 1, 9.5])


def test_a_page_reports_only_what_has_come_into_view(server, project, site, page, user):
    shutil.copy(project / "node_modules/splitrec-client/splitrec.js", project)
    (project / "long.html").write_text(
        f"""<!doctype html><div id="list"></div><script type="module">
        import {{ Splitrec }} from "./splitrec.js";
        const client = new Splitrec({{ url: "{server.url}", token: "{token_for(user)}", context: {{ page: "long" }} }});
        client.watch(list, {{ id: "ours" }});
        for (const id of "abcdefgh") list.innerHTML += `<div data-splitrec-item="${{id}}" style="height: 45vh"></div>`;
        </script>"""
    )

    def reported():
        lists = ok(server.get(f"/users/{user}"))["impressions"]
        assert all((shown["recommendation"], shown["context"]) == ("ours", {"page": "long"}) for shown in lists)
        return sorted(pair for shown in lists for pair in zip(shown["items"], shown["positions"], strict=True))

    page.goto(f"{site}/long.html")
    wait_until(lambda: reported() == [("a", 1), ("b", 2)], "the first screen", 20)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    wait_until(lambda: reported() == [("a", 1), ("b", 2), ("g", 7), ("h", 8)], "the last screen", 20)


def opened(page, site, project, server, options, script=""):
    shutil.copy(project / "node_modules/splitrec-client/splitrec.js", project)
    (project / (name := f"{uuid.uuid4().hex}.html")).write_text(
        f"""<!doctype html><div id="list"></div><script type="module">
        import {{ Splitrec }} from "./splitrec.js";
        const shop = (window.shop = new Splitrec({{ url: "{server.url}", onError() {{}}, ...{json.dumps(options)} }}));
        {script}</script>"""
    )
    page.goto(f"{site}/{name}")


def test_a_click_is_heard_in_a_shadow_root_and_though_the_page_stops_it(server, project, site, page):
    script = """const link = document.createElement("a");
        link.dataset.splitrecItem = "tent";
        link.addEventListener("click", (event) => event.stopPropagation());
        list.appendChild(document.createElement("div")).attachShadow({ mode: "open" }).append(link);
        shop.watch(list, { id: "ours" });
        link.click();"""
    opened(page, site, project, server, {"token": token_for(user := 2**60 + 1)}, script)
    wait_until(lambda: [event["item"] for event in stored(server, str(user))] == ["tent"], "the click", 20)


@pytest.mark.parametrize("storage", [True, False])
def test_an_event_from_a_closing_page_is_sent_and_storage_can_be_turned_off(server, project, site, page, user, storage):
    script = """await shop.recommend();
        document.addEventListener("visibilitychange", () => shop.track({ item: "tarp" }));
        shop.track({ item: "tent" });
        document.title = `stored ${localStorage.length}`;"""
    opened(
        page,
        site,
        project,
        server,
        {"key": ADMIN_KEY, "user": user, "storage": storage, "flushAfterMs": 60_000},
        script,
    )
    wait_until(lambda: page.title() == f"stored {int(storage)}", "the page", 20)
    page.goto("about:blank")
    wait_until(lambda: [event["item"] for event in stored(server, user)] == ["tent", "tarp"], "both events", 20)


def test_an_event_waits_for_a_valid_token_of_its_user_and_keeps_its_time(server, project, site, page, user):
    page.add_init_script("const now = Date.now; Date.now = () => now() - 3_600_000")  # its clock is an hour behind
    opened(page, site, project, server, {"token": token_for(user, exp=1)}, 'shop.track({ item: "tent" });')
    tracked_s = time.time()
    opened(page, site, project, server, {"token": token_for(f"{user} other")})
    page.evaluate("shop.flush()")
    time.sleep(max(0, tracked_s + 3.5 - time.time()))
    opened(page, site, project, server, {"token": token_for(user)})
    page.evaluate("shop.flush()")
    (event,) = stored(server, user)
    assert datetime.fromisoformat(event["timestamp"]).timestamp() == pytest.approx(tracked_s - 1, abs=1.6)
    assert (stored(server, f"{user} other"), page.evaluate("localStorage.length")) == ([], 0)
