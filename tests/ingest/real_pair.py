"""The two real FLAIRs, and how far a store's registration of them is from the authors'."""

import nibabel as nib
import numpy as np
import SimpleITK as sitk

LPS = np.array([-1.0, -1.0, 1.0])


def write_manifest(shared_data, folder):
    rows = [f"ms,{n},FLAIR,{shared_data}/scans/ms-longitudinal/study{n}_FLAIR.nii.gz\n" for n in (1, 2)]
    (folder / "pair.csv").write_text("subject,session,sequence,path\n" + "".join(rows))
    return folder / "pair.csv"


def error_mm(shared_data, store):
    """The mean distance, over the brain, between where the two transforms put a point of the first FLAIR."""
    folder = shared_data / "scans/ms-longitudinal"
    mask = nib.load(folder / "brainmask.nii.gz")
    common = nib.affines.apply_affine(mask.affine, np.argwhere(np.asarray(mask.dataobj))[::200]) * LPS
    transforms = [sitk.ReadTransform(folder / f"study{n}_FLAIR_to_common_space.txt") for n in (1, 2)]
    first, second = (np.array([t.TransformPoint(point) for point in common]) * LPS for t in transforms)
    ours = nib.affines.apply_affine(np.array(store["ms/2/FLAIR"].registration.transform), first)
    return np.linalg.norm(ours - second, axis=1).mean()
