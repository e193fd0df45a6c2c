"""Masks over frames, scans on other grids, and single frames for pages."""

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import volgrid
from tests.render.scenes import worst_difference
from volgrid import Grid, InputError, View
from volgrid.render import frames
from volgrid.render.masks import PALETTE, label_colour, mask_overlay
from volgrid.render.placing import placed
from volgrid.render.slabs import SlabCache
from volgrid.render.stills import only_frame
from volgrid.render.volumes import Renderable

YELLOW, BLUE, WHITE = [240, 228, 66], [86, 180, 233], [255, 255, 255]


def random_grid(rng, shape):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * rng.uniform(1, 2, 3)
    affine[:3, 3] = -affine[:3, :3] @ shape / 2
    return Grid(shape, affine)


@pytest.mark.parametrize("seed", range(12))
def test_a_lone_frame_is_that_of_the_stack_and_a_mask_covers_its_own_picture(seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, (14, 18, 22))
    plane = ["axial", "coronal", "sagittal", (0.3, 0.5, 1)][seed % 4]
    view = View.of(grid, plane, [None, (70, 50), 13][seed % 3], slab=1 + seed % 2, window=(0, 1))
    noise = rng.random(grid.shape, np.float32)
    assert worst_difference(frames(noise, only_frame(view, 3))[0], frames(noise, view)[3]) == 0
    mask = np.zeros(grid.shape, np.uint8)
    mask[2:8, 3:11, 12:21] = 3
    grey, codes = frames(np.minimum(mask, 1).astype(np.float32), view), mask_overlay(view, mask)
    assert codes[grey > 240].all() and not codes[grey < 15].any() and (grey > 240).any()
    assert {f"#{colour[:3].tobytes().hex()}" for colour in PALETTE[np.unique(codes)[1:]]} == {label_colour(3)}


def test_a_prediction_shows_what_was_missed_added_and_agreed():
    reference, predicted = np.zeros((2, 1, 9, 20), np.uint8)
    reference[0, 2:7, 2:12], predicted[0, 2:7, 6:16] = 1, 1
    view, black = View.stored(Grid.unoriented((1, 9, 20)), window=(0, 1)), np.zeros((1, 9, 20), np.float32)
    (frame,) = frames(black, view, mask=reference, predicted=predicted)
    assert frame[[4, 4, 2, 4, 0], [2, 15, 9, 9, 0]].tolist() == [YELLOW, BLUE, WHITE, [0] * 3, [0] * 3]
    np.testing.assert_allclose(frame[4, [4, 13]], np.array([YELLOW, BLUE]) * 72 / 255, atol=0.5)
    for bad, words in [({"mask": reference * 0.5}, "whole numbers"), ({"predicted": predicted}, "its reference")]:
        with pytest.raises(InputError, match=words):
            frames(black, view, **bad)


@pytest.mark.parametrize("labels", [False, True])
def test_a_placed_scan_agrees_with_resampling_it_whole(labels):
    rng = np.random.default_rng(0)
    grid, onto = random_grid(rng, (9, 12, 10)), random_grid(rng, (11, 8, 13))
    voxels = rng.integers(1, 99, (2, *grid.shape)).astype(np.float32)
    moved = placed(Renderable(voxels), np.linalg.solve(grid.affine, onto.affine), onto, labels=labels).stored
    wanted = volgrid.resample(voxels, grid, onto, "nearest" if labels else "linear")
    for index in [np.s_[1, ...], np.s_[1:2, :, [2, 5], :], np.s_[0:1, :, :, 4:5]]:
        np.testing.assert_allclose(np.nan_to_num(moved[index]), wanted[index], atol=1e-3)


@pytest.mark.parametrize("shape", [(19, 150, 140), (2, 9, 70, 130)])
def test_the_slab_cache_reads_as_the_scan_does_within_its_size(tmp_path, shape):
    rng = np.random.default_rng(0)
    voxels, cache = rng.integers(0, 999, shape, np.int16), SlabCache(most := 1_500_000)
    scan = volgrid.create(tmp_path / "store").write("a/b/c", voxels, grid=Grid.unoriented(shape[-3:]))
    for _ in range(200):
        ends = [sorted(rng.choice(length + 1, 2, replace=False)) for length in shape]
        index = tuple(slice(first, first + 1 if rng.random() < 0.4 else stop) for first, stop in ends)
        np.testing.assert_array_equal(cache.volume(scan).stored[index], voxels[index])
    assert 0 < sum(slab.nbytes for slab in cache._slabs.values()) <= most


def test_render_draws_real_organs_from_a_mask_stored_the_other_way_round(shared_data, cli, tmp_path):
    folder, store = shared_data / "scans/ct-organs", tmp_path / "store"
    labels = nibabel.load(folder / "labels.nii.gz")
    labels.slicer[::-1, ::-1].to_filename(tmp_path / "turned.nii")
    for name, path in {"CT": folder / "ct.nii.gz", "organs": labels.get_filename(), "turned": "turned.nii"}.items():
        assert cli("ingest", tmp_path / path, "--store", store, "--key", f"p/1/{name}").status == 0
    for name in ("organs", "turned"):
        done = cli("render", store, "p/1/CT", "--mask", name, "--slices", "15,", "--out", tmp_path / name)
        assert done.status == 0 and ("their headers place it" in done.err) == (name == "turned")
    frame, turned = (np.asarray(Image.open(tmp_path / name / "frame_001.png")) for name in ("organs", "turned"))
    np.testing.assert_array_equal(frame, turned)
    ras = np.asarray(nibabel.as_closest_canonical(labels).dataobj)
    np.testing.assert_array_equal(np.ptp(frame, axis=2) > 0, ras[::-1, ::-1, 15].T > 0)
    done = cli("render", store, "p/1/CT", "--mask", "organ", "--out", tmp_path / "none")
    assert done.status == 2 and "Did you mean p/1/organs" in done.err
