import json
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import volgrid
from tests.render.own_steps import OWN_STEPS, load
from volgrid import Boxes, Grid, InputError, View, parse_boxes, render
from volgrid.answers import VOLUME_DIALECTS
from volgrid.ingest import ingest
from volgrid.render import VOLUME_PRESETS, VolumePreset, arrays

pytestmark = pytest.mark.torch


def oblique_grid(rng, shape, spacing):
    affine = np.eye(4)
    flips = rng.choice([-1, 1], 3)
    affine[:3] = np.c_[Rotation.random(rng=rng).as_matrix() * spacing * flips, rng.uniform(-90, 90, 3)]
    return Grid(shape, affine)


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    """A real CT and MR; and noise with a blank border and a negative slope, on a tilted and a turned grid."""
    folder, patient = tmp_path_factory.mktemp("volumes"), shared_data / "sarcoma/nifti/STS_008"
    for name, source in {"ct": "CT_image", "mr": "MR_T1_image"}.items():
        (folder / "raw" / name).mkdir(parents=True)
        (folder / f"raw/{name}/scan.nii.gz").write_bytes((patient / f"{source}.nii.gz").read_bytes())
    rng = np.random.default_rng(0)
    stored = np.pad(rng.integers(-900, 1200, (41, 37, 290)), ((9, 2), (0, 12), (5, 7)), constant_values=1500)
    tilted, turned = oblique_grid(rng, (1, 1, 1), (8.3, 0.9, 1.7)).affine, np.diag([-8.3, 0.9, -1.7, 1])[[1, 2, 0, 3]]
    for name, affine in {"tilted": tilted, "turned": turned}.items():
        image = nibabel.Nifti1Image(stored.astype(np.int16), affine)
        image.header.set_slope_inter(-1.5, 100)
        (folder / "raw" / name).mkdir()
        image.to_filename(folder / f"raw/{name}/scan.nii.gz")
    assert not ingest(folder / "raw", folder / "store", workers=1).failed
    return folder


# On a tilted grid, rounding in the header decides whether MONAI's Spacing starts at a corner or centres its voxels.
CASES = sorted(set(product(VOLUME_PRESETS, ["ct", "mr", "tilted", "turned"])) - {("merlin", "tilted")})


@pytest.mark.parametrize(("name", "subject"), CASES)
def test_an_array_is_what_the_models_own_steps_make(real, name, subject):
    scan = volgrid.open(real / "store")[f"{subject}/1/scan"]
    view = View.from_dict(json.loads(json.dumps(render.preset(name, scan).to_dict())))
    ours, theirs = render.volume(scan, view), OWN_STEPS[name](*load(real / f"raw/{subject}/scan.nii.gz"))
    assert (ours.dtype, ours.shape, view) == (np.float32, theirs.shape, render.preset(name, scan))
    # They place their samples in float32, and the made-up scan is noise that spans the window from voxel to voxel.
    assert np.abs(ours - theirs).max() < 2e-4


@pytest.mark.parametrize("sampling", ["trilinear", "nearest", "spacing"])
def test_torch_on_a_device_makes_the_same_array(sampling, monkeypatch):
    rng = np.random.default_rng(1)
    grid, voxels = oblique_grid(rng, (30, 21, 17), (0.5, 1.1, 2.3)), rng.normal(0, 100, (2, 30, 21, 17))
    voxels[1, 9, 9, 9] = np.nan
    chosen = VolumePreset((16, 13, 19), "LIA", (2.1, 2.4, 2.6), True, -3, "volume:5:90", (-1, 2), 2, sampling)
    view = render.preset(chosen, grid, voxels=voxels, volume=1)
    want = render.volume(voxels, view, volume=1)
    assert np.isnan(voxels).sum() == 1 and (want == -3).any() and np.isfinite(want).all()
    assert torch.equal(render.volume(voxels, view, device="cpu", volume=1), torch.from_numpy(want))
    monkeypatch.setattr(arrays, "_DEVICE_VOXELS", 500)
    got = render.volume(voxels, view, device="cpu:0", volume=1)
    np.testing.assert_allclose(got.numpy(), want, atol=1e-4)


@pytest.mark.parametrize("name", VOLUME_PRESETS)
def test_a_box_found_in_the_array_comes_back_within_one_of_its_voxels(name):
    """The model sees only the array, and writes the box of what is bright in it."""
    for seed in range(5):
        rng = np.random.default_rng(seed)
        shape = rng.integers(40, 90, 3)
        grid = oblique_grid(rng, shape, rng.uniform(0.6, 3, 3))
        low, high = rng.integers(5, shape // 2 - 6), rng.integers(shape // 2 + 6, shape - 5)
        voxels = np.pad(np.full(shape - (4, 6, 2), -990, np.int16), ((1, 3), (4, 2), (2, 0)), constant_values=-1000)
        voxels[tuple(map(slice, low, high))] = 1000
        view = render.preset(name, grid, voxels=voxels)
        array = render.volume(voxels, view)[0]
        bright = array > (array.min() + array.max()) / 2
        spans = [np.flatnonzero(bright.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
        seen = Boxes([[span[0] for span in spans] + [span[-1] + 1 for span in spans]])
        truth = Boxes([np.r_[low[::-1], high[::-1]]])
        assert np.abs(view.to_volume(truth).corners - seen.corners).max() <= 1, f"{seed=}"
        voxel = np.abs(np.linalg.solve(grid.affine, view.resliced.affine)[:3, :3]).sum(axis=1)[::-1]
        for dialect in VOLUME_DIALECTS.values():
            read = parse_boxes(dialect.write(seen, view.volume_size), dialect, size=view.volume_size)
            assert (np.abs(view.to_voxels(read).corners - truth.corners) <= np.tile(voxel, 2)).all(), f"{seed=}"
            middle = grid.to_mm((low + high - 1) / 2)
            assert np.linalg.norm(view.to_mm(read).centres - middle) <= np.linalg.norm(view.resliced.spacing_mm)


def test_an_orientation_gives_one_array_however_the_scan_is_stored():
    voxels, chosen = np.random.default_rng(0).random((6, 7, 8)), VolumePreset((5, 9, 4), "SPL")
    want = render.volume(voxels, render.preset(chosen, Grid(voxels.shape, np.eye(4)), voxels=voxels))
    for order in permutations(range(3)):
        turned = voxels.transpose(order)[::-1]
        grid = Grid(turned.shape, np.eye(4)[:, [*order, 3]] * (-1, 1, 1, 1))
        np.testing.assert_allclose(render.volume(turned, render.preset(chosen, grid, voxels=turned)), want, atol=1e-5)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
@pytest.mark.parametrize("slices", [None, 7])
def test_3d_boxes_on_frames_agree_with_the_2d_ones_and_come_back(plane, slices):
    grid = oblique_grid(np.random.default_rng(2), (20, 30, 25), (3, 1, 2))
    view, box = View.of(grid, plane, 100, slices), Boxes([[4, 5, 6, 19, 22, 15]])
    solid, flat = view.to_volume(box), view.to_frames(box)
    np.testing.assert_allclose(solid.corners[:, [0, 1, 3, 4]], flat.corners[:1])
    ends = np.subtract(solid.corners[0, [2, 5]], (flat.frame.min() - 1, flat.frame.max()))
    assert np.abs(ends).max() <= (0.7 if slices else 0)
    np.testing.assert_allclose(view.to_voxels(solid).corners, box.corners)


def test_the_command_writes_the_array_and_its_view(real, tmp_path, cli):
    assert (
        "1×32×256×256" in cli("render", real / "store", "ct/1/scan", "--preset", "m3d", "--out", tmp_path / "out").out
    )
    view = View.from_dict(json.loads((tmp_path / "out/view.json").read_text()))
    scan = volgrid.open(real / "store")["ct/1/scan"]
    assert np.array_equal(np.load(tmp_path / "out/volume.npy"), render.volume(scan, view))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("merlin", {}, "no patient orientation"),
        ("m3d", {"size": 64}, "fixes the plane"),
        ("m3d", {"slab": 3}, "has no slab"),
        ("m3d", {"orientation": "RLS"}, "three axes"),
        ("m3d", {"shape": (10**5,) * 3}, "at most"),
        ("m3d", {"spacing_mm": (1, 0, 1)}, "positive lengths"),
        ("m3d", {"window": "slice"}, "one window"),
        ("gemini", {}, "is of frames"),
    ],
)
def test_bad_arguments(name, options, message):
    with pytest.raises(InputError, match=message):
        render.volume(np.zeros((4, 4, 4)), render.preset(name, Grid.unoriented((4, 4, 4)), **options))
