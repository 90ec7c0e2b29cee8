"""A real browser."""

import pytest

from support import needs

QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium", "apt-get install chromium")
    playwright = needs.module("playwright.sync_api", "make setup")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM) as launched,
    ):
        yield launched
