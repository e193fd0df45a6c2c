import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_series, write_table
from volgrid.ingest import archives, ingest


@pytest.fixture(autouse=True)
def scratch_is_left_empty(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.iterdir())


def zipped(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def scan(tmp_path):
    return write_nifti(tmp_path / "T1.nii").read_bytes()


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_read_like_its_folder(packing, tmp_path):
    write_nifti(tmp_path / "made/cohort/p1/v1/T1.nii")
    archive = shutil.make_archive(tmp_path / "cohort", packing, tmp_path / "made")
    report = ingest(archive, tmp_path / "store")
    assert report.added == ["p1/v1/T1"] and str(report.found[0].paths[0]) == f"{archive}/p1/v1/T1.nii"
    np.testing.assert_array_equal(volgrid.open(tmp_path / "store")["p1/v1/T1"][...], noise())
    assert ingest(archive, tmp_path / "store").unchanged == ["p1/v1/T1"]


def test_archives_in_folders_in_archives_and_in_manifests(scan, tmp_path):
    inner = zipped(tmp_path / "v2.zip", {"T1.nii": scan, "__MACOSX/T1.nii": b"x", "cut.nii": scan[:400]})
    zipped(tmp_path / "in/p1.zip", {"v1\\T1.nii": scan, "v2.zip": inner.read_bytes()})
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert report.added == ["p1/v1/T1", "p1/v2/T1"]
    assert len(report.failed) == 1 and report.failed[0].startswith(f"{tmp_path}/in/p1.zip/v2.zip/cut.nii")
    write_series(tmp_path / "series", noise())
    shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "series")
    manifest = write_table(tmp_path / "manifest.csv", "subject,session,sequence,path", "p2,1,CT,ct.zip")
    assert ingest(manifest, tmp_path / "store").added == ["p2/1/CT"]


def test_no_member_lands_outside(scan, tmp_path):
    zipped(tmp_path / "in/up.zip", {"../../../../out.nii": scan})
    zipped(tmp_path / "in/rooted.zip", {f"{tmp_path}/out.nii": scan})
    with tarfile.open(tmp_path / "in/linked.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.add(tmp_path / "T1.nii", "link/out.nii")
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert len(report.failed) == 1 and "points out of the archive" in report.failed[0]
    assert len(report.added) == 2 and not (tmp_path / "out.nii").exists()


def test_limits_and_damage_are_named_and_the_rest_goes_on(scan, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 100_000)
    zipped(tmp_path / "in/big.zip", {"zeros": bytes(100_001)})
    whole = zipped(tmp_path / "in/good.zip", {"T1.nii": scan}).read_bytes()
    (tmp_path / "in/cut.zip").write_bytes(whole[:-30])
    (tmp_path / "in/other.7z").touch()
    for _ in range(3):
        whole = zipped(tmp_path / "in/deep.zip", {"deep.zip": whole}).read_bytes()
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert report.added == ["good/1/T1"] and "other.7z" in report.notes[0]
    for failure, cause in zip(report.failed, ("at most", "cannot be unpacked", "3 deep"), strict=True):
        assert cause in failure and failure.startswith(f"{tmp_path}/in/")


@pytest.mark.parametrize("name", ["study.7z", "disc.iso"])
def test_what_is_not_unpacked_is_told(name, tmp_path):
    write_nifti(tmp_path / "in/T1.nii").with_name(name).write_bytes(bytes(200))
    assert f"{name}: only zip and tar" in ingest(tmp_path / "in", tmp_path / "store").notes[0]
