"""Headless Chromium, with pages that must log no error and ask for nothing outside."""

import base64
import csv
import io
import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.conftest import unavailable

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
LAPTOP, PHONE = (1366, 800), (390, 800)
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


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
    """`visit(file or url)` gives the page, with an item or a scan open. Its `faults` must be empty at the end.

    Pages that are opened `within` one browser context share their storage, as a person's tabs do.
    """
    pages = []

    def open_page(address, size=LAPTOP, within=None):
        url = address if isinstance(address, str) else address.as_uri()
        viewport = dict(zip(("width", "height"), size, strict=True))
        pages.append(page := within.new_page() if within else browser.new_page(viewport=viewport))
        page.set_default_timeout(PATIENCE_MS)
        page.faults, own = (faults := []), (url.partition("#")[0], "data:", "blob:")
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        settle(page)
        return page

    yield open_page
    found = [fault for page in pages for fault in page.faults]
    for page in pages:
        page.close()
    assert found == [], found


@contextmanager
def serving(opened):
    with opened as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def settle(page):
    """Until there is an item or a scan, and nothing is loading."""
    page.locator("body:has([aria-busy=false]):not(:has([aria-busy=true]))").wait_for()


def pixels(picture):
    """What a `.picture` has painted, without its boxes and markers, as RGB."""
    settle(picture.page)
    url = picture.locator("canvas").evaluate(f"async canvas => {{ await {NEXT_FRAME}; return canvas.toDataURL(); }}")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"), int)


def exported(page):
    with page.expect_download() as download:
        page.click("#export")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def find(page, item_id):
    page.fill("#search", item_id)
    expect(page.locator("#item-id")).to_have_text(item_id)
    page.press("#search", "Enter")
    settle(page)


def choose(page, menu, option):
    page.select_option(f"select[name='{menu}']", label=option)


_IN_SIGHT = """element => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const x = (left + right) / 2;
    return [top + 2, (top + bottom) / 2, bottom - 2].every((y) => element.contains(document.elementFromPoint(x, y)));
}"""

# Text that sticks out of its own box, or out of the screen, where no scrolling or ellipsis deals with it.
_OVERFLOWING = """() => [...document.querySelectorAll("body *:not(svg *, script, option)")].filter((element) => {
    if (!element.checkVisibility() || getComputedStyle(element).overflowX !== "visible") return false;
    const sticksOut = element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1;
    return sticksOut && [...element.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim());
}).map((element) => element.outerHTML.slice(0, 80))"""


def in_sight(*elements):
    """Whether each is on the screen from its top to its bottom, with nothing over it."""
    return all(element.evaluate(_IN_SIGHT) for element in elements)


def in_sight_together(page, *elements):
    """Whether the page can be scrolled to a place where they all are."""
    for top in range(0, page.evaluate("document.documentElement.scrollHeight"), 15):
        page.evaluate("top => scrollTo(0, top)", top)
        if in_sight(*elements):
            return True
    return False


def overflowing(page):
    """What is too wide for its place."""
    too_wide = page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]
    return page.evaluate(_OVERFLOWING) + (["the page"] if too_wide else [])
