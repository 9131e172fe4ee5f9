"""A stock Firefox, behind the few calls of Playwright's that the simulated shop makes. It needs `marionette_driver`."""

from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace


class Tab:
    def __init__(self, driver):
        self._driver, self._handle = driver, driver.open("tab")["handle"]

    def _in_front(self):
        self._driver.switch_to_window(self._handle)
        return self._driver

    def goto(self, url):
        self._in_front().navigate(url)

    def go_back(self, **_):
        self._in_front().go_back()

    def title(self):
        return self._in_front().title

    def evaluate(self, expression):
        return self._in_front().execute_script(f"return {expression}", sandbox=None)

    def text_content(self, selector):
        return self._in_front().find_element("css selector", selector).text

    def click(self, selector, **_):
        self._in_front().find_element("css selector", selector).click()

    def close(self):
        self._in_front().close()
        self._driver.switch_to_window(self._driver.window_handles[0])


@contextmanager
def firefox(path):
    """All of its contexts share one profile, as on a family's computer."""
    driver = import_module("marionette_driver.marionette").Marionette(bin=path, headless=True, port=0, gecko_log="-")
    driver.start_session()

    def close_tabs():
        first, *others = driver.window_handles
        for handle in others:
            driver.switch_to_window(handle)
            driver.close()
        driver.switch_to_window(first)

    try:
        yield SimpleNamespace(new_context=lambda: SimpleNamespace(new_page=lambda: Tab(driver), close=close_tabs))
    finally:
        driver.cleanup()
