"""Headless Chromium, with pages that must log no error and ask for nothing outside."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import unavailable

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]
LAPTOP, PHONE = (1366, 800), (390, 800)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        unavailable("chromium is not on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """`visit(file or url)` gives the page, with its first item open. Its `faults` must be empty when the test ends."""
    pages = []

    def open_page(address, size=LAPTOP):
        url = address if isinstance(address, str) else address.as_uri()
        pages.append(page := browser.new_page(viewport=dict(zip(("width", "height"), size, strict=True))))
        page.faults = faults = []
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or faults.append(sent.url))
        page.goto(url)
        expect(page.locator("#item")).to_have_attribute("aria-busy", "false", timeout=30_000)
        return page

    yield open_page
    found = [fault for page in pages for fault in page.faults]
    for page in pages:
        page.close()
    assert found == []


def find(page, item_id):
    page.fill("#search", item_id)
    expect(page.locator("#item-id")).to_have_text(item_id)
    page.press("#search", "Enter")


def choose(page, menu, option):
    page.select_option(f"select[name='{menu}']", label=option)
