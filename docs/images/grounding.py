"""Makes the picture of the controls in a report. Run `python -m docs.images.grounding REPORT.html` with Chromium."""

import sys
from pathlib import Path

from tests.report.browser import chromium

with chromium() as browser:
    page = browser.new_page(viewport={"width": 1100, "height": 1000})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.locator("#controls").screenshot(path=Path(__file__).with_suffix(".png"))
