"""A 400×512×512 CT to each whole-volume model's array, on one core, in CPU time."""

import time

import nibabel
import numpy as np
import pytest
from scipy.ndimage import zoom

import volgrid
from tests.render.own_steps import OWN_STEPS, load
from volgrid import render
from volgrid.ingest import ingest

SHAPE, SPACING = (512, 512, 400), (0.7, 0.7, 1.0)


@pytest.fixture(scope="module")
def ct(shared_data, tmp_path_factory):
    """A real CT, enlarged, with 10 HU of noise so that it compresses no better than a scanner's."""
    folder, rng = tmp_path_factory.mktemp("ct"), np.random.default_rng(0)
    source, _ = load(shared_data / "sarcoma/nifti/STS_008/CT_image.nii.gz")
    planes = [zoom(plane, np.divide(SHAPE[:2], plane.shape), order=1) for plane in source.T]
    voxels = np.empty(SHAPE[::-1], np.int16)
    for at, plane in enumerate(voxels):
        plane[:] = planes[at * len(planes) // len(voxels)] + 10 * rng.standard_normal(plane.shape, np.float32)
    (folder / "raw/ct").mkdir(parents=True)
    nibabel.Nifti1Image(voxels.T, np.diag([*np.multiply(SPACING, (-1, -1, 1)), 1])).to_filename(
        folder / "raw/ct/CT.nii.gz"
    )
    assert not ingest(folder / "raw", folder / "store").failed
    return folder


@pytest.mark.parametrize("name", OWN_STEPS)
def test_from_the_store(ct, name, race, record, one_thread):
    def ours():
        scan = volgrid.open(ct / "store")["ct/1/CT"]
        return render.volume(scan, render.preset(name, scan))

    def theirs():
        return OWN_STEPS[name](*load(ct / "raw/ct/CT.nii.gz"))

    difference = np.abs(ours() - theirs()).max()
    assert difference < 2e-4
    seconds = race(ours, {"own steps": theirs}, rounds=3, clock=time.process_time)
    record(f"{name} array, from the store", seconds["own steps"] / seconds["volgrid"], at_least=10, detail=seconds)
    record(f"{name} array, largest difference", difference * 1e6, unit=" millionths")


@pytest.mark.parametrize("name", OWN_STEPS)
def test_from_memory(ct, name, race, record, one_thread):
    """Neither side knows the percentiles beforehand."""
    scan = volgrid.open(ct / "store")["ct/1/CT"]
    voxels, loaded = scan[...], load(ct / "raw/ct/CT.nii.gz")
    seconds = race(
        lambda: render.volume(voxels, render.preset(name, scan.grid, voxels=voxels)),
        {"own steps": lambda: OWN_STEPS[name](*loaded)},
        rounds=3,
        clock=time.process_time,
    )
    record(f"{name} array, from memory", seconds["own steps"] / seconds["volgrid"], detail=seconds)
