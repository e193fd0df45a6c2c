"""Vendors' habits and damaged exports, each against the volume that it was made from."""

import nibabel as nib
import numpy as np
import pytest

import volgrid
from tests.ingest.files import dicom_slice, noise
from volgrid import View
from volgrid.formats.scans import read_scan
from volgrid.ingest import ingest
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
        ("gzipped", ""),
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


@pytest.mark.parametrize("options", [(), ("--even-slices",)])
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


@pytest.mark.parametrize("name", ["overlap", "rolled", "long", "one-bad"])
def test_contours(case, name):
    scans, messages = case(f"contours-{name}")
    (mask,) = (scan for scan in scans.values() if scan.kind == "mask")
    assert_is(mask, case.folder / "expected-mask.nii.gz")
    assert "ruler is left out" in messages if name == "one-bad" else not messages


def test_series_that_share_a_uid_are_two_scans(case):
    scans, _ = case("shared-series-uid")
    assert_is(scans["T1_1"], case.folder / "expected-T1.nii.gz")
    assert_is(scans["T2_2"], case.folder / "expected-T2.nii.gz")


def test_series_of_one_description_are_both_kept_in_any_order_of_commands(shared_data, tmp_path):
    folder = shared_data / "odd-scans/same-description"
    first, second = (ingest(folder / "input" / name, tmp_path).added for name in ("first", "second"))
    for again in ("input", "input/second", "input/first"):
        report = ingest(folder / again, tmp_path, force=again == "input/second")
        assert not report.added and not report.failed
    store = volgrid.open(tmp_path)
    assert list(store) == first + second
    assert_is(store[first[0]], folder / "expected-first.nii.gz")
    assert_is(store[second[0]], folder / "expected-second.nii.gz")


def test_an_nrrd_with_time_keeps_its_sides(case, tmp_path):
    (scan,) = case("nrrd-time-space")[0].values()
    expected = nib.load(case.folder / "expected.nii.gz")
    np.testing.assert_array_equal(scan[...], np.asarray(expected.dataobj).T)
    np.testing.assert_allclose(scan.grid.affine[:3, [2, 1, 0]], [[-1.5, 0, 0], [0, -2, 0], [0, 0, 4]])
    assert scan.grid.to_mm([0, 0, 0]).tolist() == [10, 20, 30] == expected.affine[:3, 3].tolist()
    assert scan.fourth_axis == "time"


@pytest.mark.parametrize("time_axis", [None, 0, 3])
@pytest.mark.parametrize(
    ("space", "to_ras"),
    [
        ("RAS", (1, 1, 1)),
        ("left-anterior-superior", (-1, 1, 1)),
        ("LPS", (-1, -1, 1)),
        ("left-posterior-superior", (-1, -1, 1)),
    ],
)
def test_every_anatomical_space_of_nrrd(space, to_ras, time_axis, tmp_path):
    voxels, steps, origin = noise(shape=(2, 4, 5, 6)), ["0,2,0", "3,0,0", "0,0,4"], "10,20,30"
    if time_axis is None:
        voxels = written = voxels[0]
    else:
        space, origin, steps = (
            space + ("T" if space.isupper() else "-time"),
            f"{origin},0",
            [f"{step},0" for step in steps],
        )
        steps.insert(time_axis, "0,0,0,1")
        written = np.moveaxis(voxels, 0, 3 - time_axis)
    header = [
        "NRRD0005",
        "type: int16",
        "endian: little",
        "encoding: raw",
        f"dimension: {written.ndim}",
        f"space: {space}",
    ]
    header += [f"sizes: {' '.join(map(str, written.shape[::-1]))}", f"space origin: ({origin})"]
    header += [f"space directions: {' '.join(f'({step})' for step in steps)}", "", ""]
    (tmp_path / "x.nrrd").write_bytes("\n".join(header).encode() + written.tobytes())
    volume = read_scan("itk", [tmp_path / "x.nrrd"])
    np.testing.assert_array_equal(volume.voxels, voxels)
    np.testing.assert_allclose(volume.grid.to_mm([1, 1, 1]), np.multiply([13, 22, 34], to_ras))


def test_a_radiograph_has_bright_bone_and_the_imagers_spacing(tmp_path):
    pixels = np.full((20, 30), 4000, np.uint16)
    pixels[5:15, 10:20] = 500  # bone, in MONOCHROME1
    tags = {"Modality": "CR", "PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    dataset = dicom_slice(pixels, (0, 0, 0), PixelSpacing=[0, 0], ImagerPixelSpacing=[0.2, 0.1], **tags)
    del dataset.ImagePositionPatient, dataset.ImageOrientationPatient
    dataset.save_as(tmp_path / "x.dcm", enforce_file_format=True)
    ingest(tmp_path / "x.dcm", tmp_path / "store", key="p/1/x")
    scan = volgrid.open(tmp_path / "store")["p/1/x"]
    np.testing.assert_array_equal([scan.stored[0], scan[0]], [pixels, 4095 - pixels])
    (frame,) = frames(scan, View.stored(scan.grid))
    assert (frame[10, 15], frame[0, 0]) == (255, 0) and scan.grid.spacing_mm[1:].tolist() == [0.2, 0.1]
