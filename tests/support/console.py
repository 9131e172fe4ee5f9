"""What the console's tests share."""

from playwright.sync_api import expect

from tests.support.data import T0
from tests.support.replies import ok

KEY = "admin-0123456789abcdef"
MARKUP = '<img src=x onerror="window.ran=1"></bdi><script>window.ran=1</script>&amp;'
SHARES = [{"name": "A", "share": 0.5, "settings": {}}, {"name": MARKUP[:60], "share": 0.5, "settings": {"k": 3}}]
MIXED = [(item, T0 + at) for at, item in enumerate(["tent", "coffee-beans", "unheard-of", "tarp"])]


def settled(page):
    """Waits until the view has loaded all that it shows."""
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator("[aria-busy=false]").first).to_be_attached()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def titles_of(reply):
    return [entry["title"] or entry["item"] for entry in ok(reply)["items"]]


def answering(page, answer):
    """Gives a list, which gains the next question that the page asks."""
    asked = []

    def reply(dialog):
        asked.append(dialog.message)
        dialog.accept() if answer else dialog.dismiss()

    page.once("dialog", reply)
    return asked
