"""Makes the picture of a held-out case in the viewer, from the folder that examples/train_and_deploy.py wrote.

Run `python -m docs.images.hippocampus volgrid-training` with Chromium. The case is the one of median Dice.
"""

import io
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import polars as pl
from PIL import Image

import volgrid
from tests.report.browser import chromium, serving, settle
from volgrid.ingest import ingest
from volgrid.report.viewer.viewer_site import view_server

out = Path(sys.argv[1]).resolve()
cases = volgrid.open_run(out / "run").items.group_by("case").agg(pl.col("dice").mean()).sort("dice")
case, dice = cases.row((len(cases) - 1) // 2)
print(f"{case} has a Dice of {dice:.1%}, the median of {len(cases)} cases.")

with tempfile.TemporaryDirectory() as folder, chromium() as browser, chdir(folder):
    ingest(out / "held-out/images" / case / "image.nii.gz", "held-out", key=f"{case}/1/image")
    names = dict(volgrid.open(out / "store")[f"{case}/1/label"].names)
    for name, masks in {"reference": "held-out/labels", "prediction": "masks"}.items():
        ingest(out / masks / f"{case}.nii.gz", "held-out", key=f"{case}/1/{name}", kind="mask", names=names)
    with serving(view_server("held-out")) as server:
        page = browser.new_page(viewport={"width": 1280, "height": 680})
        page.goto(f"{server.url}#key={case}/1/reference&predicted={case}/1/prediction")
        settle(page)
        for key in "3x":  # enlarge the sagittal plane, and hide the crosshair
            page.keyboard.press(key)
            settle(page)
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE)
    picture.save(Path(__file__).with_suffix(".png"), optimize=True)
