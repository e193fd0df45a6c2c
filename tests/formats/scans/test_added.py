"""Scan formats that another package adds."""

import struct
import subprocess
import sys

import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid import extensions
from volgrid.errors import InputError, VolgridError
from volgrid.formats import ScanFormat
from volgrid.formats.scans import split_name
from volgrid.formats.scans import volume as limits
from volgrid.ingest import ingest

PLUGIN = '''
import struct

import numpy as np

from volgrid import Grid
from volgrid.formats import ScanFile, ScanFormat, Volume


def read_cube(file: ScanFile) -> Volume:
    """Three lengths and three spacings in mm, as (slice, row, column), and then 16-bit voxels."""
    with file.path.open("rb") as stream:
        shape = struct.unpack("<3I", stream.read(12))
        spacing = struct.unpack("<3f", stream.read(12))
        file.check_size(shape, "<i2")
        voxels = np.fromfile(stream, "<i2", count=np.prod(shape)).reshape(shape)
    return Volume(voxels, Grid.unoriented(shape, spacing))


CUBE = ScanFormat("Cube", [".cube"], read_cube)
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package on the path whose module has `more` after `PLUGIN`, and whose entry points are those names."""

    def install(more="", names=("CUBE",)):
        site = tmp_path / "site"
        info = site / "cubes-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: cubes\nVersion: 1.0\n")
        entries = "".join(f"{name} = cubes:{name}\n" for name in names)
        (info / "entry_points.txt").write_text(f"[volgrid.scan_formats]\n{entries}")
        (site / "cubes.py").write_text(PLUGIN + more)
        monkeypatch.syspath_prepend(site)
        extensions.installed.cache_clear()

    yield install
    extensions.installed.cache_clear()
    sys.modules.pop("cubes", None)


def write_cube(path, voxels, shape=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<3I3f", *(shape or voxels.shape), 2, 1, 1) + voxels.astype("<i2").tobytes())
    return path


def ball(radius):
    return radius > np.linalg.norm(np.indices((6, 10, 12)).T - (3, 5, 6), axis=-1).T


def test_an_added_format_is_ingested_as_nifti_is(install, tmp_path):
    install()
    for write, suffix in ((write_cube, ".CUBE"), (write_nifti, ".nii")):
        write(tmp_path / suffix[1:] / f"p1/v1/T1{suffix}", noise())
        write(tmp_path / suffix[1:] / f"p1/v1/T1_mask{suffix}", ball(3).astype("i2"))
    report = ingest(tmp_path / "CUBE", tmp_path / "store")
    assert not report.failed and report.added == ingest(tmp_path / "nii", tmp_path / "other").added
    image, mask = volgrid.open(tmp_path / "store").values()
    np.testing.assert_array_equal(image[...], noise())
    assert (image.format, image.grid.spacing_mm.tolist()) == ("Cube", [2, 1, 1])
    assert (mask.kind, mask.mask_of) == ("mask", image.key)
    assert ingest(tmp_path / "CUBE", tmp_path / "store").unchanged == report.added


def test_an_added_format_is_scored(install, tmp_path):
    install()
    write_cube(tmp_path / "truth/p1.cube", ball(3))
    write_cube(tmp_path / "predicted/p1.cube", ball(2))
    run = volgrid.score(tmp_path / "predicted", tmp_path / "run", truth=tmp_path / "truth", suite="masks")
    assert run.items["dice"].to_list() == [pytest.approx(2 * ball(2).sum() / (ball(2).sum() + ball(3).sum()))]


@pytest.mark.torch
def test_an_added_format_is_predicted(install, tmp_path):
    import nibabel
    import torch

    from volgrid.data import PatchDataset, predict

    install()
    path = write_cube(tmp_path / "new/b.cube", noise())
    store = volgrid.create(tmp_path / "store")
    ingest(path, store, key="a/1/T1")
    torch.manual_seed(0)
    model, recipe = torch.nn.Conv3d(1, 3, 1), PatchDataset(store, ["T1"], 16).recipe
    predict(model, store, recipe=recipe)
    (written,) = predict(model, path.parent, out=tmp_path / "out", recipe=recipe)
    np.testing.assert_array_equal(np.asarray(nibabel.load(written).dataobj).T, store["a/1/prediction"][...])


def test_a_bad_file_of_an_added_format_fails_alone(install, tmp_path):
    install()
    write_cube(tmp_path / "in/good.cube", noise())
    write_cube(tmp_path / "in/huge.cube", noise(), shape=(4000, 4000, 4000))
    write_cube(tmp_path / "in/short.cube", noise(), shape=(7, 10, 12))
    report = ingest(tmp_path / "in", tmp_path / "store")
    huge, short = report.failed
    assert len(report.added) == 1 and "the limit is 16 GiB" in huge and "short.cube: cannot be read" in short


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        ("VOXELS", "not a Volume"),
        ("Volume(VOXELS.T, GRID)", "voxels of shape (4, 3, 2) on a grid of (2, 3, 4)"),
        ("Volume(VOXELS.astype('f8'), GRID)", "the limit is"),
        ("Volume(VOXELS.astype('S1'), GRID)", "cannot be stored"),
        ("Volume(VOXELS, GRID, slope=np.nan)", "slope=nan"),
        ("Volume(VOXELS, GRID, slope=0)", "a slope of 0"),
        ("Volume(VOXELS, GRID, meta={'dose': [1, 2]})", "meta="),
        ("Volume(VOXELS, GRID, names={'liver': 1})", "names="),
    ],
)
def test_what_a_reader_returns_is_checked(result, fault, install, tmp_path, monkeypatch):
    values = "VOXELS, GRID = np.ones((2, 3, 4), 'i2'), Grid.unoriented((2, 3, 4))\n"
    install(f"{values}CUBE = ScanFormat('Cube', ['.cube'], lambda file: {result})")
    monkeypatch.setattr(limits, "MAX_SCAN_BYTES", 100)
    (failure,) = ingest(write_cube(tmp_path / "a.cube", noise()), tmp_path / "store", key="a/1/T1").failed
    assert "a.cube" in failure and fault in failure


def test_a_header_may_be_in_numpys_numbers(install, tmp_path):
    header = "slope=np.float32(2), modality='ct', meta={'kvp': np.int16(120)}"
    volume = f"Volume(np.ones((1, 2, 3, 4), 'i2'), Grid.unoriented((2, 3, 4)), {header})"
    install(f"CUBE = ScanFormat('Cube', ['.cube'], lambda file: {volume})")
    ingest(write_cube(tmp_path / "a.cube", noise()), tmp_path / "store", key="a/1/x")
    scan = volgrid.open(tmp_path / "store")["a/1/x"]
    assert (scan.shape, scan[0, 0, 0], scan.modality, scan.meta["kvp"]) == ((2, 3, 4), 2, "CT", 120)


@pytest.mark.parametrize("suffix", [".nii", ".my.nii.gz", ".gz", ".dcm", ".zip", ".csv", ".cube"])
def test_a_suffix_that_is_taken_is_refused(suffix, install, tmp_path):
    install(f"OTHER = ScanFormat('Other', ['{suffix}'], read_cube)", ["CUBE", "OTHER"])
    assert split_name(tmp_path / "a.my.nii.gz") == ("a.my", "nifti")
    with pytest.raises(VolgridError, match=f"Other claims {suffix}, but"):
        ingest(write_cube(tmp_path / "a.cube", noise()), tmp_path / "store")


@pytest.mark.parametrize("name", ["NIfTI", "DICOM", "cube"])
def test_a_name_that_is_taken_is_refused(name, install, tmp_path):
    install(f"OTHER = ScanFormat('{name}', ['.other'], read_cube)", ["CUBE", "OTHER"])
    with pytest.raises(VolgridError, match="a name that is taken"):
        split_name(tmp_path / "a.cube")


def test_a_file_that_belongs_to_another_scans_header_is_no_scan(install, tmp_path):
    install("CUBE = ScanFormat('Raw', ['.raw'], read_cube)")
    (tmp_path / "a.mhd").touch()
    assert [split_name(tmp_path / name)[1] for name in ("a.raw", "b.raw")] == [None, "Raw"]


@pytest.mark.parametrize(
    "declared", [("", [".a"], len), ("A", ".a", len), ("A", ["a"], len), ("A", [".A"], len), ("A", [".a"], None)]
)
def test_a_wrong_declaration_is_refused(declared):
    with pytest.raises(InputError):
        ScanFormat(*declared)


def test_declaring_the_formats_imports_none_of_their_libraries():
    code = "import sys, volgrid.formats.scans; print({'nibabel', 'SimpleITK', 'pydicom', 'h5py'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
