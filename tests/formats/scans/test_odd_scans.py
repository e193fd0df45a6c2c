"""Vendors' habits and damaged exports, each against the volume that it was made from."""

import nibabel as nib
import numpy as np
import pytest

import volgrid
from volgrid import View
from volgrid.render import frames


@pytest.fixture
def case(shared_data, tmp_path, cli):
    """`case(name)` ingests it, and gives its scans by sequence and the command's messages."""

    def run(name, *options):
        outcome = cli("ingest", shared_data / "odd-scans" / name / "input", "--store", tmp_path / "store", *options)
        assert outcome.status == 0, outcome.err
        run.folder = shared_data / "odd-scans" / name
        return {key.rpartition("/")[2]: scan for key, scan in volgrid.open(tmp_path / "store").items()}, outcome.err

    return run


def assert_is(scan, path):
    expected = nib.load(path)
    np.testing.assert_array_equal(scan[...], np.asarray(expected.dataobj).T)
    np.testing.assert_allclose(scan.grid.affine[:, [2, 1, 0, 3]], expected.affine, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("shared-uid", ""),
        ("pet-frames", "in order of time"),
        ("nrrd-units", ""),
        ("duplicate-slice", "copies of its slices were passed over: 1"),
        ("uid-per-slice", "SeriesInstanceUID each"),
        ("ct-padding", ""),
        ("philips-scale", "private scale slope"),
        ("secondary-capture", "Secondary Capture"),
    ],
)
def test_one_scan(case, name, note):
    scans, messages = case(name)
    (scan,) = scans.values()
    assert_is(scan, case.folder / "expected.nii.gz")
    assert note in messages if note else not messages
    assert "differently" not in messages


@pytest.mark.parametrize("options", [(), ("--resample",)])
def test_two_passes_are_never_blended(case, options):
    scans, messages = case("ct-two-passes", *options)
    assert len(scans) == 4 and "2 acquisitions" in messages
    for number, name in enumerate(("interleaved", "overlapping"), 1):
        for at in (1, 2):
            assert_is(scans[f"CT_{number}_pass{at}"], case.folder / f"expected-{name}-{at}.nii.gz")


def test_dixon_gives_a_scan_for_each_kind(case):
    scans, _ = case("dixon")
    assert len(scans) == 4
    for name in ("water", "fat", "in_phase", "out_phase"):
        assert_is(scans[f"MR_1_{name}"], case.folder / f"expected-{name}.nii.gz")


def test_archives_are_stored(case, tmp_path):
    case("archive")
    scans = volgrid.open(tmp_path / "store").values()
    made = [np.random.default_rng(seed).integers(100, 900, (4, 8, 10), dtype=np.int16) for seed in (0, 2, 3)]
    assert sorted(scan[...].tobytes() for scan in scans) == sorted(voxels.tobytes() for voxels in made)


def test_padding_sets_no_statistic_or_window(case):
    (scan,) = case("ct-padding")[0].values()
    inside = scan[...][scan[...] > -3000]
    assert (scan.stats.min, scan.stats.count, scan.stats.mean) == (-1000, inside.size, pytest.approx(inside.mean()))
    assert frames(scan, View.stored(scan.grid))[0, 8, 0] < 10  # air is black, as it would not be from -3024


def test_a_nearly_whole_mask_is_whole(case):
    scans, messages = case("nearly-whole-mask")
    assert_is(scans["mask"], case.folder / "expected.nii.gz")
    assert "rounded" in messages


def test_slicer_layers_are_named_masks(case):
    scans, _ = case("seg-nrrd-layers")
    for sequence, name in (("organs.seg", "liver"), ("organs.seg_layer2", "tumour")):
        assert_is(scans[sequence], case.folder / f"expected-{name}.nii.gz")
        assert (scans[sequence].names, scans[sequence].mask_of) == ({1: name}, "p1/1/ct")


def test_organ_files_join_their_image(case):
    scans, _ = case("organ-files", "--boxes-from", "*")
    assert [scan.key for scan in scans.values()] == ["s0001/1/ct", "s0001/1/liver", "s0001/1/spleen"]
    assert [(scans[organ].mask_of, scans[organ].names) for organ in ("liver", "spleen")] == [
        ("s0001/1/ct", {1: "liver"}),
        ("s0001/1/ct", {1: "spleen"}),
    ]
    assert scans["ct"].boxes.label.tolist() == ["liver", "spleen"]
    assert scans["ct"].boxes.corners.tolist() == [[1, 2, 1, 5, 6, 3], [7, 2, 1, 9, 6, 3]]
