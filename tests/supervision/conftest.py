import csv
import json

import nibabel
import numpy as np
import pytest

from tests.render.stores import fastmri_store
from volgrid.ingest import ingest
from volgrid.supervision import write_questions

# Voxels are RAS, 1 × 1 × 3 mm, so columns under 20 are the patient's left. `mirror` is `ann` stored the other way.
ROWS = [
    *(("ann", at, 4, 6, 10, 12, "cyst") for at in (2, 3, 4)),
    *(("ann", at, 28, 20, 36, 26, "Extra-axial mass") for at in (7, 8)),
    ("ann", 8, 5, 22, 8, 25, "cyst"),
    *(("mirror", at, 30, 6, 36, 12, "cyst") for at in (2, 3, 4)),
    *(("bob", at, 16, 10, 25, 20, "edema") for at in (0, 1)),
    ("bob", 1, 16, 10, 25, 20, "edema"),
    ("cat", 11, 30, 2, 34, 9, "Mass"),
    ("cat", 5, 22, 3, 26, 8, '<image> [1, 2, 3, 4]\n"odd" </think>'),
    ("diffuse", *[""] * 5, "Small vessel change"),
    ("well", *[""] * 6),
    ("aged", *[""] * 5, "Normal for age"),
]


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A store in which every annotated voxel is bright, and no other is."""
    folder = tmp_path_factory.mktemp("clinic")
    for subject in {row[0] for row in ROWS} | {"unread"}:
        voxels = np.zeros((40, 30, 12), np.int16)
        for _, at, x1, y1, x2, y2, _ in (row for row in ROWS if row[0] == subject and row[1] != ""):
            voxels[x1:x2, y1:y2, at] = 100
        (folder / "raw" / subject).mkdir(parents=True)
        affine = np.diag([-1 if subject == "mirror" else 1, 1, 3, 1])
        affine = affine + np.outer([-19.5 * affine[0, 0], 0, 0, 0], [0, 0, 0, 1])  # centred in the scanner
        nibabel.Nifti1Image(voxels, affine).to_filename(folder / "raw" / subject / "T2.nii")
    with (folder / "boxes.csv").open("w", newline="") as file:
        header = ("key", "slice", "x1", "y1", "x2", "y2", "label")
        csv.writer(file).writerows([header, *((f"{subject}/1/T2", *rest) for subject, *rest in ROWS)])
    assert not ingest(folder / "raw", folder / "store", annotations=folder / "boxes.csv", workers=1).failed
    return folder / "store"


@pytest.fixture(scope="session")
def asked(clinic):
    write_questions(clinic, clinic.parent / "questions.json")
    return clinic.parent / "questions.json"


@pytest.fixture(scope="session")
def fastmri(shared_data, tmp_path_factory):
    """Files of noise under the real fastMRI+ rows of a few knees and brains; and those rows."""
    folder, rows = tmp_path_factory.mktemp("fastmri"), []
    for part in ("knee", "brain"):
        with (shared_data / f"fastmri-plus/{part}.csv").open() as file:
            table = list(csv.DictReader(file))
        names = list(dict.fromkeys(row["file"] for row in table))[:3]
        rows += [row for row in table if row["file"] in names]
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    shapes = {row["file"]: (16 if "brain" in row["file"] else 40, 320, 320) for row in rows}
    return fastmri_store(folder, shapes, folder / "rows.csv"), rows
