"""Each whole-volume model's published preprocessing, in MONAI or torch. They take the file's (i, j, k) and affine."""

import nibabel
import numpy as np
import torch
from monai import transforms
from monai.data import MetaTensor
from torch.nn.functional import interpolate, pad


def load(path):
    """In float32, which is quicker than the float64 that most of these models read."""
    image = nibabel.load(path)
    return image.get_fdata(dtype=np.float32), image.affine


def m3d(voxels, affine):
    steps = [
        transforms.ScaleIntensityRangePercentiles(0.5, 99.5, 0, 1, clip=True),
        transforms.CropForeground(),
        transforms.Resize((32, 256, 256), mode="trilinear"),
    ]
    return transforms.Compose(steps)(torch.from_numpy(voxels.T[None])).numpy()


def radfm(voxels, affine):
    """The channels are repeated last, which is quicker than RadFM's own order."""
    values = torch.from_numpy(voxels).permute(1, 0, 2)
    low, high = values.permute(2, 0, 1).aminmax()
    depth = min(range(4, 65, 4), key=lambda length: abs(length - values.shape[2]))
    return interpolate(((values - low) / (high - low))[None, None], (512, 512, depth))[0].repeat(3, 1, 1, 1).numpy()


def merlin(voxels, affine):
    steps = [
        transforms.Orientation("RAS", labels=None),
        transforms.Spacing((1.5, 1.5, 3), mode="bilinear"),
        transforms.ScaleIntensityRange(-1000, 1000, 0, 1, clip=True),
        transforms.SpatialPad((224, 224, 160)),
        transforms.CenterSpatialCrop((224, 224, 160)),
    ]
    return transforms.Compose(steps)(MetaTensor(torch.from_numpy(voxels[None]), torch.tensor(affine))).numpy()


def ct_clip(voxels, affine):
    values = torch.from_numpy(voxels).clamp(-1000, 1000).permute(2, 0, 1)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)[[2, 0, 1]].round(5)  # it reads these from a table
    shape = (values.shape * spacing / (1.5, 0.75, 0.75) + 1e-9).astype(int)
    values = interpolate(values[None, None], shape.tolist(), mode="trilinear")[0] / 1000
    spare = np.subtract((240, 480, 480), shape)
    before = np.sign(spare) * (np.abs(spare) // 2)
    return pad(values, np.c_[before, spare - before][::-1].ravel().tolist(), value=-1).numpy()


OWN_STEPS = {"m3d": m3d, "radfm": radfm, "merlin": merlin, "ct-clip": ct_clip}
