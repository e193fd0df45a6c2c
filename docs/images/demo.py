"""Makes the pictures of the pages and the frames from the demo. Run `python -m docs.images.demo` with Chromium."""

import io
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import volgrid
from tests.report.browser import chromium, serving, settle
from volgrid.demo.tour import REPORT, tour
from volgrid.render import frames
from volgrid.report.viewer.viewer_site import view_server

HERE = Path(__file__).resolve().parent


def save(shown, name):
    """In 256 colours, which keeps the file small."""
    picture = Image.open(io.BytesIO(shown.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(
        HERE / name, optimize=True
    )


with tempfile.TemporaryDirectory() as folder, chromium() as browser, chdir(folder):
    tour(out := Path(folder) / "volgrid-demo", print)
    scan = volgrid.open(out / "store")["sub-01/visit-2/FLAIR"]
    view = volgrid.View.of(scan.grid, size=192)
    marked = np.unique(view.to_frames(scan.boxes).frame)
    view = view.replace(slices=[view.slices[part[len(part) // 2] - 1] for part in np.array_split(marked, 5)])
    Image.fromarray(np.hstack(list(frames(scan, view, boxes=scan.boxes)))).save(HERE / "frames.png", optimize=True)

    page = browser.new_page(viewport={"width": 1366, "height": 1000})
    page.goto((out / REPORT).as_uri())
    for menu, option in {"Run": "simulated-hasty", "Level": "volume"}.items():
        page.select_option(f"select[name={menu}]", option)
    settle(page)
    save(page.locator("#items"), "report.png")

    with serving(view_server("volgrid-demo/store", scan.key)) as server:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(server.url)
        page.locator("#list [aria-current]").wait_for()
        settle(page)
        save(page, "viewer.png")
