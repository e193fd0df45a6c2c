"""Patients with two visits on different grids, whose lesions are balls at known places in the patient."""

import datetime

import nibabel
import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import volgrid
from volgrid.ingest import ingest

# The centre in mm, and the radius at each visit.
LESIONS = {
    "stable": ((-16, -14, 0), 7, 7),
    "new": ((14, -14, 4), 0, 5),
    "grown": ((-14, 14, -4), 3.5, 7),
    "shrunk": ((15, 13, -2), 7.5, 4),
    "resolved": ((0, 0, 8), 5, 0),
}
DAYS = 245
_SHAPES = ((60, 60, 20), (72, 64, 18))
_SPACINGS = ((1.0, 1.0, 2.0), (-0.9, 1.0, 2.0))


def write_visits(folder, subject, statuses, shift=(0, 0, 0), sessions=("first", "again"), dated=True):
    """Gives the manifest's rows, and the transform of the later visit. The sessions' names sort against their dates.

    FLAIR has bright lesions, and T1 dark ones. `change` marks at the later visit what is new.
    """
    moved = np.eye(4)  # from the patient to the later scanner
    moved[:3, :3] = Rotation.from_euler("xz", (6, 12), degrees=True).as_matrix()
    moved[:3, 3] = (9, -6, 3)
    rows = []
    for visit, session in enumerate(sessions):
        affine = np.diag([*_SPACINGS[visit], 1])
        affine[:3, 3] = -affine[:3, :3] @ (np.array(_SHAPES[visit]) - 1) / 2 + visit * moved[:3, 3]
        to_patient = np.linalg.solve(moved, affine) if visit else affine
        places = nibabel.affines.apply_affine(to_patient, np.moveaxis(np.indices(_SHAPES[visit]), 0, -1))
        balls = {
            name: np.linalg.norm(places - centre - shift, axis=-1) < radii[visit]
            for name, (centre, *radii) in LESIONS.items()
            if name in statuses
        }
        lesions = np.any(list(balls.values()), axis=0)
        head = np.linalg.norm(places, axis=-1) < 34
        volumes = {"FLAIR": head * 40 + lesions * 160, "T1": head * 200 - lesions * 160, "lesions": lesions}
        if visit:
            volumes["change"] = balls.get("new", np.zeros_like(head))
        date = datetime.date(2020, 1, 1) + datetime.timedelta(DAYS * visit) if dated else ""
        for name, voxels in volumes.items():
            path = folder / f"{subject}_{session}_{name}.nii"
            is_mask = voxels.dtype == bool
            nibabel.Nifti1Image(voxels.astype(np.uint8 if is_mask else np.int16), affine).to_filename(path)
            rows.append(f"{subject},{session},{name},{'mask' if is_mask else 'image'},{date},{path}")
    lps = np.diag([-1, -1, 1, 1]) @ moved @ np.diag([-1, -1, 1, 1])
    transform = sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist())
    sitk.WriteTransform(transform, str(folder / f"{subject}.tfm"))
    return rows, {f"{subject}/{sessions[1]}/{name}": folder / f"{subject}.tfm" for name in ("FLAIR", "T1")}


def visit_store(folder, patients, register=True, **options):
    """`patients` has the statuses of each one's lesions."""
    folder.mkdir(parents=True, exist_ok=True)
    rows, transforms = ["subject,session,sequence,kind,date,path"], {}
    for at, (subject, statuses) in enumerate(patients.items()):
        own_rows, own = write_visits(folder, subject, statuses, (1.5 * at, -1.5 * at, 0), **options)
        rows += own_rows
        transforms |= own
    (folder / "manifest.csv").write_text("\n".join(rows))
    placing = {"register": True, "transforms": transforms} if register else {}
    assert not ingest(folder / "manifest.csv", folder / "store", mask_of="FLAIR", workers=1, **placing).failed
    return volgrid.open(folder / "store")


PATIENTS = {"all": list(LESIONS), "new": ["stable", "new"], "gone": ["stable", "resolved"], "same": ["stable"]}
