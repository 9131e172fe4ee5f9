"""The JavaScript client, installed from its packed file, against the real server: in Node, and in the manual's page."""

import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.pages import DOCS
from benchmarks.servers import serving, wait_until
from tests.conftest import program
from tests.support.replies import ok, stored
from tests.support.tokens import ADMIN_KEY, SECRETS, TOKEN_FLAGS, token_for

MANUAL = (DOCS / "experiments.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, npm = tmp_path_factory.mktemp("project"), program("npm")
    (folder / "package.json").write_text("{}")
    packed = subprocess.check_output([npm, "pack", "--silent", DOCS.parent / "client-js"], cwd=folder, text=True)
    subprocess.run([npm, "install", "--offline", "--no-audit", "--silent", packed.strip()], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def site(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://localhost:{site.server_port}"
        site.shutdown()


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


def test_the_manual_from_a_script_tag_to_a_verdict(server, project, site, page, user):
    def blocks(language):
        found = re.findall(rf"```{language}\n(.*?)\n```", MANUAL, re.DOTALL)
        return [block.replace("https://recs.example", server.url).replace("u1", user) for block in found]

    def curl(word):
        (command,) = (block for block in blocks("sh") if block.startswith("curl") and word in block)
        return subprocess.check_output(f"KEY={ADMIN_KEY}; {command} -sSf", shell=True, text=True)

    curl("PUT")
    ok(server.put("/items", json={"item": "tent", "url": "/tent.html", "title": "<b>Tent</b>"}))
    signed = {"SECRET": SECRETS[0]}
    exec(blocks("python")[0], signed)
    shutil.copy(project / "node_modules/splitrec-client/splitrec.js", project)
    (project / "index.html").write_text(blocks("html")[0].replace("TOKEN", signed["token"]))
    (project / "tent.html").write_text("The tent's page")
    scenario = ok(server.get("/scenarios/home"))
    scenario["settings"]["pins"] = [{"item": "tent", "position": 1}]
    ok(server.put("/scenarios/home", json=scenario))

    page.route("**/events", lambda route: route.abort())  # so only a beacon, whose URL has the token, can deliver
    page.goto(site)
    page.get_by_role("link", name="<b>Tent</b>").click()
    page.wait_for_url("**/tent.html")
    wait_until(lambda: totals(server, "home")[:2] == [1, 1], "the beacon", 20)
    curl("order-17")
    assert totals(server, "home") == [1, 1, 1, 89.9]
    assert "There is not enough data yet" in curl("results")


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
