"""What holds for all of the console's pages, in headless Chromium against the real server."""

import pytest
from playwright.sync_api import expect

from tests.support.console import KEY, SHARES, press, settled
from tests.support.data import SHOP_ITEMS
from tests.support.proxy import proxy_to
from tests.support.replies import ok, post

pytestmark = pytest.mark.slow

# The WCAG contrast of the faintest text on the page, against the nearest background that is not transparent.
LOWEST_CONTRAST = """() => {
  const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const light = (color) => {
    pen.fillStyle = color;
    pen.fillRect(0, 0, 1, 1);
    const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => linear(v / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const contrast = (element) => {
    let behind = element;
    while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    for (let own = element; own; own = own.parentElement) if (getComputedStyle(own).opacity < 1) return 0;
    const ratio = light(getComputedStyle(element).color) / light(getComputedStyle(behind).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((own) => hasText(own) && own.checkVisibility());
  return Math.min(...shown.map(contrast));
}"""


def test_the_pages_work_behind_a_prefix_and_ask_no_other_host(page, server):
    page.add_init_script(f"sessionStorage.setItem('key', '{KEY}')")
    with proxy_to(server, "Host", "/recs") as port:
        base = f"http://127.0.0.1:{port}/recs"
        for path in ("/", "/ui/"):
            page.goto(base + path)
            expect(page.get_by_role("heading", name="Trending")).to_be_visible()
        page.get_by_role("link", name="Setup").click()
        expect(page.locator("#step-catalog")).to_contain_text(f"--url {base}")
        page.get_by_role("link", name="API").click()
        expect(page.get_by_text("POST /recommend", exact=True)).to_be_visible()
    assert all(url.startswith(base + "/") for url in page.requested)


def test_the_reference_describes_a_route_and_tries_it_with_a_key_of_its_own(page, server, show):
    show()
    page.get_by_role("link", name="API").click()
    route = page.locator("details", has=page.get_by_text("POST /recommend", exact=True))
    route.locator("summary").click()
    for text in ("Rank only these", "$nin", "factor", "422Something is invalid"):
        expect(route).to_contain_text(text)
    for key, reply in ((KEY, '200\n{\n  "id": '), ("another", "401")):
        page.get_by_label("Key, where").fill(key)
        route.get_by_role("button", name="Send").click()
        page.wait_for_function("text => document.querySelector('pre[role]')?.innerText.startsWith(text)", arg=reply)
    assert page.evaluate("sessionStorage.getItem('key')") == KEY


def test_the_focus_never_falls_to_the_page(page, server, show):
    ok(server.put("/scenarios/keys", json={"variants": SHARES}))
    page.on("dialog", lambda dialog: dialog.accept())
    for place, buttons in (
        (
            {"view": "catalog", "item": "flash", "q": "filler", "offset": 12},
            ["Previous", "Mark as unavailable", "Mark as available"],
        ),
        ({"view": "playground", "step": ["click:tent", "click:tarp"]}, ["Undo step 2", "Undo"]),
        ({"view": "results"}, ["Finish, and keep A"]),
        ({"view": "scenarios", "name": "keys"}, ["Add a pin", "Remove this pin", "Save", "Discard edits", "Delete"]),
    ):
        show(**place)
        for name in buttons:
            page.get_by_role("button", name=name, exact=True).first.press("Enter")
            page.wait_for_timeout(100)
            settled(page)
            assert page.evaluate("document.querySelector('main').contains(document.activeElement)"), name


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_view_fits_a_phone_and_its_text_has_contrast(page, server, show, user, theme):
    post(server, user, *SHOP_ITEMS[::7])
    ok(
        server.put(
            "/scenarios/phone",
            json={"settings": {"filter": {"category": {"$in": ["Camping", "Cmaping"]}}}, "variants": SHARES},
        )
    )
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": 360, "height": 700})
    places = {"users": {"user": user}, "playground": {"step": ["click:tent", "wait:year"]}, "catalog": {"item": "tent"}}
    for view, place in (places | {"overview": {}, "scenarios": {"name": "phone"}, "results": {}, "setup": {}}).items():
        show(view=view, **place)
        expect(page.locator(f"#to-{view}")).to_have_attribute("aria-current", "page")
        settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, view
    press(page, "Light or dark")
    other = "rgb(244, 245, 248)" if theme == "dark" else "rgb(16, 19, 25)"
    expect(page.locator("html")).to_have_css("background-color", other)
