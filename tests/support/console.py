"""What the console's tests share."""

from playwright.sync_api import expect

from tests.support.data import T0

KEY = "admin-0123456789abcdef"
MARKUP = '<img src=x onerror="window.ran=1"></bdi><script>window.ran=1</script>&amp;'
MIXED = [(item, T0 + at) for at, item in enumerate(["tent", "coffee-beans", "unheard-of", "tarp"])]


def settled(page):
    """Waits until the view has loaded all that it shows."""
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator("[aria-busy=false]").first).to_be_attached()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
