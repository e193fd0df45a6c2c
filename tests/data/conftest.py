import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid.ingest import ingest

SHAPE = (20, 48, 64)
LESION = np.s_[7:12, 16:25, 27:40]  # of another length on each axis


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Subjects a (three visits) and b on an oblique grid, with one lesion; c is smaller, healthy and has no T2."""
    folder, affine = tmp_path_factory.mktemp("data"), np.eye(4)
    affine[:3] = Rotation.from_euler("xz", [10, 20], degrees=True).as_matrix() @ [
        [-1, 0, 0, 9],
        [0, 1, 0, 5],
        [0, 0, 2, 7],
    ]
    rows, boxes = [], ["c/1/T1,,,,,,,"]
    sessions = {"a/1": "2020-01-01", "a/2": "2020-03-01", "a/0": "2020-03-11", "b/1": "", "c/1": ""}
    for seed, (session, date) in enumerate(sessions.items()):
        shape = (6, 30, 64) if session == "c/1" else SHAPE
        volumes = {"T1": noise(seed, shape), "mask": np.zeros(shape, np.uint8)}
        if session != "c/1":
            volumes["T2"], volumes["mask"][LESION] = noise(seed + 9, shape, np.float32) ** 2, 3
            boxes.append(f"{session}/T1,27,16,7,40,25,12,cyst")
        for name, voxels in volumes.items():
            scale = {"slope": 2.5, "intercept": -100} if name == "T1" else {}
            path = write_nifti(folder / session / f"{name}.nii", voxels, affine, **scale)
            rows.append(f"{session.replace('/', ',')},{name},{path},{date},{'mask' if name == 'mask' else ''}")
    manifest = write_table(folder / "scans.csv", "subject,session,sequence,path,date,kind", *rows)
    table = write_table(folder / "boxes.csv", "key,x1,y1,z1,x2,y2,z2,label", *boxes)
    assert not ingest(manifest, folder / "store", annotations=table).failed
    return folder


@pytest.fixture(scope="session")
def store(folder):
    return volgrid.open(folder / "store")
