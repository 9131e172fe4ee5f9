"""A service with no keys refuses other sites' pages, and nobody else."""

import shutil

import pytest
from playwright.sync_api import expect

from harness.servers import SPLITREC, free_port, running
from tests.support.proxy import proxy_to
from tests.support.replies import ok, post, stored

SHOP, OTHER = "https://shop.example", "https://other.example"
CHROME = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Chrome/140.0"}


@pytest.fixture(scope="module")
def server(bundle_path, sqlite_url):
    port = free_port()
    command = [*SPLITREC, "serve", "--model", bundle_path, "--store", sqlite_url, "--port", port]
    with running(command, port, SPLITREC_CORS_ORIGINS=SHOP, SPLITREC_ALLOWED_HOSTS="Recs.test") as server:
        yield server


@pytest.mark.parametrize(
    ("headers", "flag"),
    [
        ({"Origin": OTHER}, "--cors-origins"),
        ({"Origin": "null"}, "--cors-origins"),
        ({"Origin": "http://127.0.0.1:1"}, "--cors-origins"),
        ({"Origin": SHOP + ".other.example"}, "--cors-origins"),
        ({"Origin": OTHER, "Access-Control-Request-Method": "POST"}, "--cors-origins"),
        ({"Origin": OTHER, "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, "--cors-origins"),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, "--cors-origins"),
        ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, "--allowed-hosts"),
        ({"Host": "other.example"} | CHROME, "--allowed-hosts"),
        ({"Host": "localhost.other.example"} | CHROME, "--allowed-hosts"),
        ({"Host": "127.0.0.1.other.example", "X-Forwarded-Host": "localhost"} | CHROME, "--allowed-hosts"),
        ({"Host": "other.example", "User-Agent": "node", "Accept-Language": "*"}, "--allowed-hosts"),
    ],
    ids=str,
)
def test_a_foreign_page_is_refused_on_every_route(server, user, headers, flag):
    post(server, user, "tent")
    routes = ["POST /events", "OPTIONS /events", f"GET /recommend/{user}", f"DELETE /users/{user}", "GET /openapi.json"]
    for route in routes:
        reply = server.request(*route.split(), headers=headers, content=f'{{"user": "{user}", "item": "capo"}}')
        assert (reply.status_code, flag in reply.text) == (403, True), route
    assert [event["item"] for event in stored(server, user)] == ["tent"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "other.example", "User-Agent": "node", "Accept-Language": "*", "Sec-Fetch-Mode": "cors"},
        {"Origin": SHOP, "Sec-Fetch-Site": "cross-site"},
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},
        {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
        {"Host": "recs.localhost"} | CHROME,
        {"Host": "RECS.test:8080", "Origin": "http://recs.test:8080"},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://proxy.example", "X-Forwarded-Host": "proxy.example"},
        {"Origin": "http://proxy.example", "X-Requested-With": "splitrec"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
    ],
    ids=str,
)
def test_programs_allowed_sites_and_its_own_pages_are_served(server, headers):
    ok(server.post("/recommend", json={"user": "u"}, headers=headers))


def test_a_service_with_no_flags_refuses_both_kinds(service):
    for headers in ({"Origin": OTHER}, {"Host": "other.example"} | CHROME):
        assert service.get("/model", headers=headers).status_code == 403


@pytest.fixture
def named_page(browser):
    """A page in a browser that finds every name under `.test` on this machine."""
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])))
    rules = "--host-resolver-rules=MAP *.test 127.0.0.1"
    own = browser.browser_type.launch(executable_path=program, args=[rules, "--no-proxy-server"])
    expect.set_options(timeout=30_000)
    yield own.new_page()
    own.close()


@pytest.mark.slow
def test_a_real_browser_cannot_write_from_another_site_nor_read_after_rebinding(server, named_page, user):
    post(server, user, "tent")
    send = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).then(() => {})"
    with proxy_to(server, "Host") as port:
        for host in ("localhost", "other.test"):
            named_page.goto(f"http://{host}:{port}/page")
            with named_page.expect_response("**/events") as sent:
                named_page.evaluate(send, [f"{server.url}/events", f'{{"user": "{user}", "item": "capo"}}'])
            assert sent.value.status == 403
        # The page's own host name now leads to the service, as it does after rebinding.
        read = "path => fetch(path, {referrerPolicy: 'no-referrer'}).then(reply => reply.text())"
        assert "--allowed-hosts" in named_page.evaluate(read, f"/threads/{user}")
    assert [event["item"] for event in stored(server, user)] == ["tent"]


@pytest.mark.slow
def test_the_console_works_directly_and_behind_a_proxy(server, named_page, user):
    def check(origin):
        named_page.goto(f"{origin}/ui#user={user}")
        expect(named_page.locator("#list li")).to_have_count(12)

    post(server, user, "tent")
    check(server.url)
    for host, passed_on in [("recs.test", "Host"), ("proxy.test", "X-Forwarded-Host"), ("proxy.test", None)]:
        with proxy_to(server, passed_on) as port:
            check(f"http://{host}:{port}")
