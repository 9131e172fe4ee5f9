"""A shop's site for a real browser, and a gateway to the service that can fail. The gateway notes every list."""

import json
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import httpx

from harness import ROOT
from tests.support.tokens import token_for
from tests.support.web import send_reply, web_server

PAGE = """<!doctype html><div id="picks"></div><script type="module">
import { Splitrec } from "/splitrec.js";
const token = async () => {
  const reply = await fetch("/token", { cache: "no-store" });
  if (!reply.ok) throw new Error("no token");
  return reply.text();
};
const shop = (window.shop = new Splitrec({ url: "GATEWAY", token, retries: 0, onError() {} }));
const item = new URLSearchParams(location.search).get("item");
if (item && performance.getEntriesByType("navigation")[0].type !== "back_forward") shop.track({ item, type: "view" });
try {
  const list = await shop.recommend(item ? { scenario: "product", item } : { scenario: "home" });
  for (const { item } of list.items) {
    const link = Object.assign(document.createElement("a"), { href: `/?item=${item}`, textContent: item });
    link.dataset.splitrecItem = item;
    picks.append(link, " ");
  }
  shop.watch(picks, list);
} catch {}
document.title = `ready ${item ?? "home"}`;
</script>"""


@contextmanager
def _serving(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if reply := answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0)))):
                with suppress(ConnectionError):
                    send_reply(self, *reply)

        do_POST = do_OPTIONS = do_GET

    with web_server(Handler) as server:
        yield f"http://localhost:{server.server_port}"


@contextmanager
def shop_site():
    """Set its `service`, and whose `user` and `merge_from` its tokens have. `trouble` names what is failing."""
    site = SimpleNamespace(service="", user="", merge_from=None, token_s=3600, trouble=None, lists=[], urls=[])

    def gateway(request, body):
        site.urls.append(request.path)
        if site.trouble == "outage":
            return None
        headers = {name: value for name, value in request.headers.items() if name.lower() not in ("host", "connection")}
        # Each request has a new connection, and so may reach either worker.
        with httpx.Client(verify=False, trust_env=False) as client:
            reply = client.request(request.command, site.service + request.path, headers=headers, content=body)
        if request.command == "POST" and request.path == "/recommend" and reply.is_success:
            site.lists.append(json.loads(reply.content))
        is_lost = site.trouble == "lost replies" and (request.command, request.path) == ("POST", "/events")
        return None if is_lost else (reply.status_code, reply.headers, reply.content)

    def pages(request, _):
        if request.path == "/splitrec.js":
            return 200, {"Content-Type": "text/javascript"}, (ROOT / "client-js/splitrec.js").read_bytes()
        if request.path != "/token":
            return 200, {"Content-Type": "text/html"}, PAGE.replace("GATEWAY", gateway_url).encode()
        claims = {"exp": int(time.time()) + site.token_s} | ({"merge_from": site.merge_from} if site.merge_from else {})
        return (500, {}, b"") if site.trouble == "expired token" else (200, {}, token_for(site.user, **claims).encode())

    with _serving(gateway) as gateway_url, _serving(pages) as site.url:
        yield site
