"""Makes report.png and frames.png from the demo. Run `python -m docs.images.demo`, with Chromium on PATH."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import volgrid
from tests.report.browser import chromium
from volgrid.demo.tour import REPORT, tour
from volgrid.render import frames

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder, chromium() as browser:
    tour(out := Path(folder), print)
    scan = volgrid.open(out / "store")["sub-01/visit-2/FLAIR"]
    view = volgrid.View.of(scan.grid, size=192)
    marked = np.unique(view.to_frames(scan.boxes).frame)
    view = view.replace(slices=[view.slices[part[len(part) // 2] - 1] for part in np.array_split(marked, 5)])
    Image.fromarray(np.hstack(list(frames(scan, view, boxes=scan.boxes)))).save(HERE / "frames.png", optimize=True)

    page = browser.new_page(viewport={"width": 1366, "height": 1000})
    page.goto((out / REPORT).as_uri())
    for menu, option in {"Run": "simulated-hasty", "Level": "volume"}.items():
        page.select_option(f"select[name={menu}]", option)
    page.locator("#items").screenshot(path=HERE / "report.png")
