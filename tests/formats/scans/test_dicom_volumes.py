"""Series that are more than a plain stack."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

import volgrid
from tests.ingest.files import dicom_slice, noise, write_series
from volgrid import InputError
from volgrid.formats.scans import dicom_converter, read_scan
from volgrid.formats.scans.dicom_files import read_pixels
from volgrid.ingest import ingest

MR = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage}


def stored(folder):
    report = ingest(folder / "in", folder / "store")
    assert not report.failed
    return {key.rpartition("/")[2]: scan for key, scan in volgrid.open(folder / "store").items()}, report.notes


def numbered(first):
    return lambda at, dataset: dataset.update({"InstanceNumber": first + at})


@pytest.mark.parametrize(
    ("tag", "values", "measure"),
    [
        ("TriggerTime", [0, 40, 80], "trigger time"),
        ("InversionTime", [90, 400, 1200], "inversion time"),
        ("EchoTime", [5, 10, 20], "echo time"),
        ("DiffusionBValue", [0.0, 50.0, 800.0], "b-value"),
        ("FlipAngle", [2, 5, 15], "flip angle"),
        ("AcquisitionTime", ["0959", "100000.5", "100001"], "acquisition time"),
        ("AcquisitionDateTime", ["20191231235959", "20200101000001", "20200101000002"], "acquisition time"),
        ("ContentTime", ["0959", "100000.5", "100001"], "content time"),
        ("ContentTime", ["235958", "000001", "000004"], "content time"),
        ("AcquisitionTime", ["235950", "235959", "000004"], "acquisition time"),
        ("ScanOptions", [[f"TP{phase}PC0965", "PULSTART_P0020PC"] for phase in (0, 40, 100)], "cardiac phase"),
    ],
)
def test_a_fourth_axis_is_in_the_order_of_what_it_measures(tag, values, measure, tmp_path):
    voxels = noise(shape=(3, 4, 6, 8))
    for time, first in enumerate((9, 1, 5)):
        write_series(tmp_path / f"in/{first}", voxels[time], change=numbered(first), **MR, **{tag: values[time]})
    scans, notes = stored(tmp_path)
    np.testing.assert_array_equal(scans["MR_1"][...], voxels)
    assert f"in order of {measure}" in notes[-1]


def test_where_only_a_private_attribute_gives_the_order_dcm2niix_decides(tmp_path):
    """Philips numbers its diffusion images in no useful order."""
    voxels, numbers = noise(shape=(3, 4, 6, 8)), np.random.default_rng(1).permutation(12).reshape(3, 4) + 1

    def change(at, dataset):
        dataset.InstanceNumber = int(numbers[time, at])
        dataset.private_block(0x2005, "Philips MR Imaging DD 006", create=True)
        dataset.add_new(0x20051596, "IS", time + 1)
        dataset.add_new(0x20011003, "FL", 1000.0 if time else 0.0)

    for time in range(3):
        write_series(tmp_path / f"in/{time}", voxels[time], change=change, **MR, Manufacturer="Philips")
    scans, notes = stored(tmp_path)
    np.testing.assert_array_equal(scans["MR_1"][...], voxels)
    assert "dcm2niix's order" in notes[-1]


def test_gated_ct_is_sorted_by_phase_although_its_times_and_numbers_run_otherwise(tmp_path):
    voxels, turns = noise(shape=(3, 4, 6, 8)), np.random.default_rng(2).permutation(12).reshape(3, 4)

    def change(at, dataset):
        dataset.InstanceNumber = int(turns[phase, at]) + 1
        dataset.ContentTime = f"1000{turns[phase, at]:02}"

    for phase in range(3):
        write_series(tmp_path / f"in/{phase}", voxels[phase], change=change, ScanOptions=f"TP{phase * 30}PC0833")
    np.testing.assert_array_equal(stored(tmp_path)[0]["CT_1"][...], voxels)


def write_numbered(folder, voxels, numbers, **tags):
    """A series of (time, slice, row, column) in which only the files' `numbers` tell the volumes apart."""

    def change(at, dataset):
        dataset.InstanceNumber = int(numbers[time, at])

    paths = []
    for time in range(len(voxels)):
        paths.append(write_series(folder / str(time), voxels[time], change=change, **MR, **tags))
    return paths


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_scanners_own_numbering_orders_a_fourth_axis(order, tmp_path):
    voxels = noise(shape=(3, 4, 6, 8))
    write_numbered(tmp_path / "in", voxels, np.arange(1, 13).reshape((3, 4), order=order))
    np.testing.assert_array_equal(stored(tmp_path)[0]["MR_1"][...], voxels)


def test_content_times_that_say_only_when_files_were_written_order_nothing(tmp_path):
    voxels, stamps = noise(shape=(3, 4, 6, 8)), np.random.default_rng(0).permutation(12)
    for at, path in enumerate(np.ravel(write_numbered(tmp_path / "in", voxels, np.arange(1, 13).reshape(3, 4)))):
        dataset = pydicom.dcmread(path)
        dataset.ContentTime = f"1000{stamps[at]:02}"
        dataset.save_as(path)
    np.testing.assert_array_equal(stored(tmp_path)[0]["MR_1"][...], voxels)


@pytest.mark.parametrize("numbers", [np.ones(12), *(np.random.default_rng(seed).permutation(12) for seed in range(4))])
def test_an_order_that_nothing_gives_is_refused(numbers, tmp_path):
    write_numbered(tmp_path / "in", noise(shape=(3, 4, 6, 8)), numbers.reshape(3, 4))
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert not report.added and "say which make each volume" in report.failed[0]


@pytest.mark.parametrize("tag", [None, "TemporalPositionIdentifier", "AcquisitionTime"])
@pytest.mark.parametrize(("time", "lost"), [(2, [3]), (2, [1, 2, 3]), *((time, [at]) for time, at in np.ndindex(2, 4))])
def test_only_a_last_volume_that_is_cut_short_is_left_out(tag, time, lost, tmp_path):
    voxels = noise(shape=(3, 4, 6, 8))
    paths = write_numbered(tmp_path / "in", voxels, np.arange(1, 13).reshape(3, 4))
    for volume, at in np.ndindex(3, 4) if tag else ():
        dataset = pydicom.dcmread(paths[volume][at])
        setattr(dataset, tag, f"1000{volume}{at}" if tag == "AcquisitionTime" else volume + 1)
        dataset.save_as(paths[volume][at])
    for at in lost:
        paths[time][at].unlink()
    report = ingest(tmp_path / "in", tmp_path / "store")
    if time == 2:
        np.testing.assert_array_equal(volgrid.open(tmp_path / "store")[report.added[0]][...], voxels[:2])
        assert f"only {4 - len(lost)} of 4 slices" in report.notes[-1] and paths[2][0].name in report.notes[-1]
    else:
        assert not report.added and "Files are missing" in report.failed[0]


@pytest.mark.parametrize("bits", [8, 16])
def test_a_palette_gives_its_colours_and_a_masks_stays_its_labels(bits, tmp_path):
    indices, table = noise(dtype=np.uint8), np.random.default_rng(0).integers(0, 256, (3, 256))

    def change(at, dataset):
        dataset.PhotometricInterpretation = "PALETTE COLOR"
        for colour, entries in zip(("Red", "Green", "Blue"), table << (bits - 8), strict=True):
            dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
            dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.astype("<u2").tobytes())

    paths = write_series(tmp_path / "in", indices, change=change, **MR)
    np.testing.assert_array_equal(stored(tmp_path)[0]["MR_1"][...], table[:, indices])
    np.testing.assert_array_equal(read_scan("dicom", paths, mask=True).voxels, indices)


def test_the_real_series_agree_with_dcm2niix(shared_data, monkeypatch):
    verdicts, compare = [], dicom_converter.compare
    monkeypatch.setattr(dicom_converter, "compare", lambda *pair: verdicts.append(compare(*pair)) or verdicts[-1])
    for name in ("coronal-mosaic", "enhanced-4d", "rle-mosaic"):
        read_scan("dicom", sorted((shared_data / f"scans/dicom-{name}/dicom").iterdir()))
    assert verdicts == ["same"] * 3


def test_a_mosaic_of_another_maker_is_unpacked(tmp_path):
    voxels = noise(shape=(4, 6, 8))
    mosaic = dicom_slice(np.block([[*voxels[:2]], [*voxels[2:]]]), (0, 0, 0), **MR, Manufacturer="UIH")
    mosaic.update({"SliceThickness": 2, "SpacingBetweenSlices": 2, "ImageType": ["ORIGINAL", "PRIMARY", "M", "VFRAME"]})
    del mosaic.ImagePositionPatient
    tiles = [pydicom.Dataset() for _ in voxels]
    for at, tile in enumerate(tiles):
        tile.ImagePositionPatient, tile.ImageOrientationPatient = [10, 20, 2 * at], [1, 0, 0, 0, 1, 0]
    block = mosaic.private_block(0x0065, "Image Private Header", create=True)
    block.add_new(0x50, "DS", 4)
    block.add_new(0x51, "SQ", tiles)
    mosaic.save_as(tmp_path / "mosaic.dcm", enforce_file_format=True)
    plain = read_scan("dicom", write_series(tmp_path / "plain", voxels))
    volume = dicom_converter.turned_like(read_scan("dicom", [tmp_path / "mosaic.dcm"]), plain.grid)
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert volume.grid.matches(plain.grid) and "dcm2niix" in volume.notes[0]


@pytest.mark.parametrize(
    ("tags", "depths", "scans"),
    [
        ({"AcquisitionNumber": (1, 2)}, [(0, 2, 4), (6, 8, 10)], 1),  # step and shoot
        ({"AcquisitionNumber": (1, 2), **{tag: (one, one) for tag, one in MR.items()}}, [(0, 4, 8), (2, 6, 10)], 1),
        ({"AcquisitionNumber": (1, 2), **{tag: (one, one) for tag, one in MR.items()}}, [(0, 2, 4), (1, 3, 5)], 2),
        ({"AcquisitionNumber": (1, 2)}, [(0, 4, 8), (2, 6, 10)], 2),
        ({"AcquisitionNumber": (1, 2)}, [(0, 2, 4), (4, 6, 8)], 2),
        ({"AcquisitionTime": ("1000", "1001")}, [(0, 4, 8), (2, 6, 10)], 2),
        ({"ContrastBolusAgent": ("", "iodine")}, [(0, 2, 4), (0, 2, 4)], 2),
    ],
)
def test_acquisitions_are_one_scan_only_if_they_make_one_volume(tags, depths, scans, tmp_path):
    for at in (0, 1):
        own = {tag: values[at] for tag, values in tags.items()}
        positions = [(0, 0, z) for z in depths[at]]
        write_series(tmp_path / f"in/{at}", noise(at, (3, 6, 8)), positions, SliceThickness=2, **own)
    assert [scan.shape for scan in stored(tmp_path)[0].values()] == [(6 // scans, 6, 8)] * scans


def test_overlapping_acquisitions_given_as_one_scan_are_refused_by_name(tmp_path):
    passes = [[(0, 0, z + at) for z in (0, 2, 4)] for at in (0, 1)]
    paths = [write_series(tmp_path / str(at), noise()[:3], passes[at], AcquisitionNumber=at + 3) for at in (0, 1)]
    with pytest.raises(InputError, match="acquisitions 3, 4 overlap"):
        read_scan("dicom", paths[0] + paths[1], even_slices=True)


def test_a_second_copy_of_a_series_is_passed_over_but_equal_volumes_are_not(tmp_path):
    for folder in ("a", "b"):
        write_series(tmp_path / "in" / folder, noise(), change=numbered(1))
        write_series(tmp_path / "in" / folder, noise(), series="2", change=numbered(1 if folder == "a" else 7))
    assert [scan.shape for scan in stored(tmp_path)[0].values()] == [(6, 10, 12), (2, 6, 10, 12)]


def test_series_of_one_number_and_description_are_both_stored(tmp_path):
    for seed in (1, 2):
        write_series(tmp_path / f"in/{seed}", noise(seed), series=str(seed), SeriesNumber=5)
    assert {scan[...].tobytes() for scan in stored(tmp_path)[0].values()} == {noise(1).tobytes(), noise(2).tobytes()}


@pytest.mark.parametrize("lost", [["PixelData"], ["ImagePositionPatient"], ["PixelData", "Rows", "SeriesInstanceUID"]])
def test_a_private_file_does_not_lose_its_series(lost, tmp_path):
    write_series(tmp_path / "in", noise())
    private = dicom_slice(noise()[0], (10, 20, 0), SOPClassUID="1.3.46.670589.11.0.0.12.2")
    for name in lost:
        delattr(private, name)
    private.save_as(tmp_path / "in/XX_0001", enforce_file_format=True)
    scans, notes = stored(tmp_path)
    np.testing.assert_array_equal(scans["CT_1"][...], noise())
    assert "passed over" in notes[0]


def test_only_harmless_fields_are_copied_from_a_header(tmp_path):
    tags = {"Manufacturer": "Maker", "MagneticFieldStrength": 3, "EchoTime": 2.5, "InstitutionName": "A hospital"}
    write_series(tmp_path / "in", noise(), **MR, **tags)
    assert stored(tmp_path)[0]["MR_1"].meta == {"manufacturer": "Maker", "field_strength_t": 3, "echo_time_ms": 2.5}


@pytest.mark.parametrize(
    "name",
    [
        *("MR_small_jp2klossless", "MR_small_jpeg_ls_lossless", "JPEG2000", "J2K_pixelrep_mismatch", "693_J2KI"),
        *("SC_rgb_gdcm_KY", "examples_jpeg2k", "GDCMJ2K_TextGBR", "JPEGLSNearLossless_16", "SC_rgb_jls_lossy_line"),
        "SC_rgb_jls_lossy_sample",
    ],
)
def test_pixels_equal_those_of_pydicoms_own_decoders(name):
    path = Path(pydicom.__file__).parent / f"data/test_files/{name}.dcm"
    theirs = pydicom.pixels.pixel_array(
        path, decoding_plugin="pyjpegls" if "ls" in name.lower().replace("less", "") else "pylibjpeg"
    )
    np.testing.assert_array_equal(read_pixels(path)[0], theirs)


def test_two_measures_order_a_fourth_axis_together(tmp_path):
    voxels = noise(shape=(6, 4, 6, 8))
    for at, volume in enumerate(voxels):
        tags = {"TemporalPositionIdentifier": at // 2 + 1, "EchoTime": (5, 10)[at % 2]}
        write_series(tmp_path / f"in/{at}", volume, change=numbered(50 - 4 * at), **MR, **tags)
    scans, notes = stored(tmp_path)
    np.testing.assert_array_equal(scans["MR_1"][...], voxels)
    assert "temporal position and then echo time" in notes[-1]


def test_two_tube_voltages_are_two_scans(tmp_path):
    for at, kvp in enumerate((80, 140)):
        write_series(tmp_path / f"in/{kvp}", noise(kvp), change=numbered(6 * at), KVP=kvp)
    scans = stored(tmp_path)[0].values()
    assert [scan.meta["kvp"] for scan in scans] == [80, 140]
    np.testing.assert_array_equal([scan[...] for scan in scans], [noise(80), noise(140)])
