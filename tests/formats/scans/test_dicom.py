from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

import volgrid
from tests.ingest.files import noise, write_series
from volgrid import InputError
from volgrid.formats.scans import read_scan
from volgrid.ingest import ingest


def test_slices_are_placed_by_position_and_a_tilt_is_kept(tmp_path):
    voxels, positions = noise(), [(10, 20 + 0.75 * at, 2 * at) for at in range(6)]
    volume = read_scan("dicom", sorted(write_series(tmp_path, voxels, positions, RescaleSlope=2, RescaleIntercept=-9)))
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert (volume.slope, volume.intercept, volume.modality) == (2, -9, "CT")
    np.testing.assert_allclose(volume.grid.to_mm([4, 2, 3]), [-(10 + 3 * 0.8), -(20 + 3 + 2 * 0.5), 8])


def test_a_slope_for_each_slice_is_applied(tmp_path):
    paths = write_series(tmp_path, noise(), change=lambda at, dataset: dataset.update({"RescaleSlope": at + 0.5}))
    np.testing.assert_array_equal(read_scan("dicom", paths).voxels, noise() * (np.arange(6) + 0.5)[:, None, None])


def lossless_jpeg(dataset):
    coded = imagecodecs.jpeg8_encode(dataset.pixel_array.view(np.uint16), lossless=True, bitspersample=16)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([coded]), uid.JPEGLosslessSV1


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1])
def test_compressed_signed_pixels(syntax, tmp_path):
    def compress(_, dataset):
        lossless_jpeg(dataset) if syntax == uid.JPEGLosslessSV1 else dataset.compress(syntax)

    voxels = noise(shape=(3, 40, 48)) * 20 - 1024
    paths = write_series(tmp_path, voxels, change=compress)
    assert pydicom.dcmread(paths[0]).file_meta.TransferSyntaxUID == syntax
    np.testing.assert_array_equal(read_scan("dicom", paths).voxels, voxels)


def test_lossless_jpeg_from_another_encoder():
    samples = Path(pydicom.__file__).parent / "data/test_files"
    coded, plain = (read_scan("dicom", [samples / f"SC_rgb_{name}.dcm"]) for name in ("jpeg_gdcm", "rle"))
    np.testing.assert_array_equal(coded.voxels, plain.voxels)
    assert coded.rgb and not coded.grid.oriented


def test_lossless_jpeg_that_ends_early_is_refused(tmp_path):
    def cut(_, dataset):
        lossless_jpeg(dataset)
        dataset.PixelData = encapsulate([dataset.PixelData[20:120]])

    with pytest.raises(InputError, match="cannot be decoded"):
        read_scan("dicom", write_series(tmp_path, noise(), change=cut))


def test_a_missing_slice_is_named_and_a_resampled_mask_keeps_its_labels(tmp_path):
    voxels = np.repeat(np.array([0, 10, 20, 40], np.int16), 6).reshape(4, 2, 3)
    paths = write_series(tmp_path, voxels, [(0, 0, z) for z in (0, 2, 4, 8)])
    with pytest.raises(InputError, match=r"gaps of 2\.00, 4\.00 mm.*--even-slices"):
        read_scan("dicom", paths)
    assert read_scan("dicom", paths, even_slices=True).voxels[:, 0, 0].tolist() == [0, 10, 20, 30, 40]
    assert set(read_scan("dicom", paths, even_slices=True, mask=True).voxels.flat) == {0, 10, 20, 40}


@pytest.mark.parametrize("tag", ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"])
def test_missing_geometry_is_named(tag, tmp_path):
    write_series(tmp_path / "in", noise(), change=lambda at, dataset: at == 2 and delattr(dataset, tag))
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert not report.stored and tag in report.failed[0]


def test_enhanced_frames_without_positions_are_refused(shared_data, tmp_path):
    dataset = pydicom.dcmread(min((shared_data / "scans/dicom-enhanced-4d/dicom").iterdir()))
    del dataset.PerFrameFunctionalGroupsSequence[3].PlanePositionSequence
    dataset.save_as(tmp_path / "frames.dcm")
    with pytest.raises(InputError, match="frame 4 has no ImagePositionPatient"):
        read_scan("dicom", [tmp_path / "frames.dcm"])


def test_series_and_echoes_in_one_folder_are_told_apart(tmp_path):
    write_series(tmp_path / "in", noise(1), series="1", SeriesDescription="plain")
    write_series(tmp_path / "in", noise(2), series="2", SeriesDescription="dual", EchoNumbers=1)
    write_series(tmp_path / "in/more", noise(3), series="2", SeriesDescription="dual", EchoNumbers=2)
    (tmp_path / "in/notes.txt").write_text("not a scan")
    assert not ingest(tmp_path / "in", tmp_path / "store").failed
    scans = {key.rpartition("/")[2]: scan for key, scan in volgrid.open(tmp_path / "store").items()}
    assert list(scans) == ["dual_2_echo1", "dual_2_echo2", "plain_1"]
    for scan, seed in zip(scans.values(), (2, 3, 1), strict=True):
        np.testing.assert_array_equal(scan[...], noise(seed))


@pytest.mark.parametrize("keep", [140, 400, 620, -30])
@pytest.mark.parametrize("which", [0, 2])
def test_a_series_with_a_cut_off_file_is_reported(keep, which, tmp_path):
    path = write_series(tmp_path / "in", noise())[which]
    path.write_bytes(path.read_bytes()[:keep])
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert any(str(path) in failure for failure in report.failed)


def test_no_name_id_or_date_reaches_the_store(tmp_path):
    description = "../../T1 Testname ID7654321"
    write_series(tmp_path / "in/later", noise(), StudyDate="20200409", SeriesDescription=description)
    write_series(tmp_path / "in/first", noise(), SeriesDescription=description)
    keys = ingest(tmp_path / "in", tmp_path / "store").stored
    store = volgrid.open(tmp_path / "store")
    assert [session.date for session in store.sessions(*store.subjects)] == [0, 90]
    assert [key.rpartition("/")[2] for key in keys] == ["T1_1", "T1_1"]
    for path in (tmp_path / "store").rglob("*"):
        content = str(path.relative_to(tmp_path)).encode() + (path.read_bytes() if path.is_file() else b"")
        assert not any(word in content for word in (b"Testname", b"7654321", b"19610203", b"20200409", b"2020-0"))
    assert ingest(tmp_path / "in/later", tmp_path / "store").unchanged == keys[1:]
    assert ingest(tmp_path / "in", tmp_path / "other").stored[0][:12] != keys[0][:12]


def test_what_the_values_do_not_show_is_noted(tmp_path):
    echoes = [path for time in (10, 80) for path in write_series(tmp_path / str(time), noise(), EchoTime=time)]
    assert "mixes echoes" in read_scan("dicom", echoes).notes[0]


def test_a_modality_lookup_table_gives_the_values(tmp_path):
    table, stored = pydicom.Dataset(), np.arange(24, dtype=np.uint16).reshape(2, 3, 4)
    table.add_new("LUTDescriptor", "US", [20, 2, 16])
    table.add_new("LUTData", "US", [number**2 for number in range(20)])
    volume = read_scan("dicom", write_series(tmp_path, stored, ModalityLUTSequence=[table]))
    np.testing.assert_array_equal(volume.voxels, (stored.clip(2, 21) - 2) ** 2)
