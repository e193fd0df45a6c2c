"""Small runs whose right pictures are known."""

import base64
import gzip
import io
import json
import re

import nibabel
import numpy as np
import polars as pl
from PIL import Image

import volgrid
from tests.scripted import write_lines
from volgrid.answers import DIALECTS
from volgrid.ingest import ingest

KEY = "p/first/FLAIR"
MARKUP = "</script><img src=x onerror=alert(1)><b>{{ 7*7 }}$\\frac$"
FORMULA = '=HYPERLINK("x","y")'
LESION = (12, 8, 22, 14)
"""In radiological display, on frames 4 and 5 of 8, which are 64×48. It is in the patient's right front."""


def lesion_store(folder, keys=(KEY, "p/first/T2", "p/second/FLAIR")):
    """RAS files, which lie upside down and mirrored against the display."""
    voxels = np.full((64, 48, 8), 100, np.int16)
    voxels[42:52, 34:40, 3:5], voxels[:8], voxels[:, :, 7] = 1000, 0, 1000
    rows = []
    for key in keys:
        path = folder / f"{key.replace('/', '_')}.nii"
        nibabel.Nifti1Image(voxels, np.diag([1, 1, 4, 1])).to_filename(path)
        rows.append([*key.split("/"), path.name])
    pl.DataFrame(rows, ["subject", "session", "sequence", "path"], orient="row").write_csv(folder / "scans.csv")
    assert not ingest(folder / "scans.csv", folder / "store").failed
    return folder / "store"


def box(item_id, frame, corners=LESION, **more):
    return (
        {"item_id": item_id, "key": KEY, "frame": frame}
        | dict(zip(("x1", "y1", "x2", "y2"), corners, strict=True))
        | more
    )


def box_run(folder, truth, answers, name="run", **options):
    files = write_lines(folder / f"{name}-answers.jsonl", answers), write_lines(folder / f"{name}-truth.jsonl", truth)
    return volgrid.score(files[0], folder / name, truth=files[1], **options)


def lesion_run(folder, store, name="run", model=MARKUP):
    outputs = {
        "found": "Frame 4: <bbx>[12, 8, 10, 6]</bbx> cyst\nFrame 5: <bbx>[12, 8, 10, 6]</bbx> cyst",
        "mirrored": "Frame 4: <bbx>[42, 8, 10, 6]</bbx> cyst",
        "refused": "I cannot help with that.",
        "far": "Frame 999999: <bbx>[12, 8, 10, 6]</bbx>\n",
        MARKUP: MARKUP,
        FORMULA: FORMULA,
    }
    truth = [
        box(item, frame, label=MARKUP, task=MARKUP if item == MARKUP else "find", question=f"Where is it? {MARKUP}")
        for item in outputs
        for frame in (4, 5)
    ]
    answers = [{"item_id": item, "output": output} for item, output in outputs.items()]
    return box_run(folder, truth, answers, name, store=store, dialect="tags", model=model)


def real_run(shared_data, folder):
    """Two visits of a person with MS. The references are boxes round the bright spots of a few slices."""
    from volgrid.metrics import mask_tracks
    from volgrid.render import frames

    names = [("1", "FLAIR"), ("2", "FLAIR"), ("2", "T2W")]
    rows = [
        ["ms", visit, name, f"{shared_data}/scans/ms-longitudinal/study{visit}_{name}.nii.gz"] for visit, name in names
    ]
    pl.DataFrame(rows, ["subject", "session", "sequence", "path"], orient="row").write_csv(folder / "ms.csv")
    assert not ingest(folder / "ms.csv", folder / "store", register=True).failed
    scan = volgrid.open(folder / "store")["ms/1/FLAIR"]
    drawn = frames(scan, volgrid.View.of(scan.grid, window=(0, scan.stats.max)))
    depth, height, width = drawn.shape
    inner, mask = (
        np.s_[depth * 3 // 5 : depth * 3 // 5 + 3, height // 3 : -height // 4, width // 3 : -width // 3],
        np.zeros_like(drawn),
    )
    mask[inner] = drawn[inner] > np.percentile(drawn[inner], 98)
    spots, _ = mask_tracks(mask)
    spots = spots[np.argsort(-spots.extents.prod(axis=1))[:4]]
    about = {"key": scan.key, "label": "bright spot", "question": "Mark the bright spots."}
    truth = [
        box("ms", frame, corners, **about)
        for frame, corners in zip(spots.frame.tolist(), spots.corners.tolist(), strict=True)
    ]
    output = DIALECTS["tags"].write(spots.replace(corners=spots.corners + 2, label="bright spot")[:3])
    return box_run(folder, truth, [{"item_id": "ms", "output": output}], store=folder / "store", model="simulated")


def page_data(path):
    text = path.read_text()
    data = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data"[^>]*>([^<]*)<', text)[1])))
    return data | {"pictures": dict(re.findall(r'id="picture-(\w+)"[^>]*>([^<]*)<', text))}


def picture(data, name):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data["pictures"][name].partition(",")[2]))), float)
