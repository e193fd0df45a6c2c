"""Reading and using the viewer's page."""

import re
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.report.browser import LAPTOP, pixels, settle


def open_place(visit, server, address, size=LAPTOP):
    page = visit(f"{server.url}#{address}", size)
    expect(page.locator("#count")).to_contain_text("scans")
    return page


@pytest.fixture
def show(served, visit):
    """Opens an address of the store that the test's module has `served`."""
    return partial(open_place, visit, served)


def plane(page, name):
    return page.locator(".plane", has_text=name).locator(".picture").first


def readout(page, name):
    return page.locator("#readout div", has=page.get_by_text(name, exact=True)).locator("dd")


def place(page):
    """The crosshair's voxel, once the pictures and the readout have caught up with it."""
    settle(page)
    at = [int(re.search(r"Slice (\d+)", one.inner_text())[1]) for one in page.locator(".plane").all()]
    expect(readout(page, "Slice, row, column")).to_have_text(", ".join(map(str, at)))
    return at


def position(page):
    place(page)
    found = re.findall(r"([RLAPSI]) ([\d.]+)", readout(page, "Position, mm").inner_text())
    return np.array([float(mm) * (1 if side in "RAS" else -1) for side, mm in found])


def click(picture, x, y):
    bounds = picture.bounding_box()
    picture.click(position={"x": x * bounds["width"], "y": y * bounds["height"]})


def under_crosshair(picture):
    settle(picture.page)
    x, gap, y = map(
        float, re.match(r"M0 (\S+?)H(\S+?)M(\S+) ", picture.locator(".crosshair").get_attribute("d")).groups()[::-1]
    )
    left, top, width, height = map(float, picture.locator("svg").get_attribute("viewBox").split())
    frame = pixels(picture)
    scale = min(frame.shape[1] / width, frame.shape[0] / height)
    offsets = (y - top - height / 2) * scale, ((x + gap) / 2 - left - width / 2) * scale
    return frame[tuple(int(length / 2 + offset) for length, offset in zip(frame.shape, offsets, strict=False))]
