"""DICOM SEG, RTSTRUCT and Slicer's segmentations in, and DICOM SEG out."""

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.codedict import codes
from scipy.spatial import ConvexHull
from skimage.measure import points_in_poly
from skimage.morphology import convex_hull_image

import volgrid
from tests.ingest.files import dicom_slice, noise, write_nifti, write_series, write_table
from volgrid.formats.scans import read_scan
from volgrid.formats.scans.contours import enclosed
from volgrid.ingest import export_seg, ingest

PATIENT = dict.fromkeys(("PatientSex", "AccessionNumber", "StudyID", "StudyTime"), "") | {"SliceThickness": 2}


def masks_of(path):
    store = volgrid.open(path)
    return [store[key] for key in store.select(kind="mask")]


@pytest.mark.parametrize(("name", "images"), [("liver", "ct"), ("overlapping", "ct"), ("odd-width", "odd-width")])
def test_real_segmentations_give_their_expected_voxels(name, images, shared_data, tmp_path):
    folder = shared_data / "segmentations"
    assert not ingest([folder / images, folder / name / "seg.dcm"], tmp_path / "store").failed
    expected = [read_scan("itk", [path]) for path in sorted((folder / name).glob("expected*.nrrd"))]
    for mask, want in zip(
        [one for one in masks_of(tmp_path / "store") if one.format == "DICOM SEG"], expected, strict=True
    ):
        np.testing.assert_array_equal(mask[...], want.voxels)
        assert mask.grid.matches(want.grid) and mask.grid == volgrid.open(tmp_path / "store")[mask.mask_of].grid
        assert list(mask.names) == np.unique(want.voxels)[1:].tolist()
    assert not ingest([folder / images, folder / name / "seg.dcm"], tmp_path / "store").replaced


def labels():
    voxels = np.zeros((6, 10, 13), np.uint8)
    voxels[1:3, 1:4, 2:9], voxels[4, 5:9, :3] = 1, 2
    return voxels


@pytest.fixture
def series(tmp_path):
    return write_series(tmp_path / "in", noise(shape=labels().shape), **PATIENT)


def write_seg(path, series, pixels, kind, **options):
    count = pixels.shape[-1] if pixels.ndim == 4 else 2
    described = [
        hd.seg.SegmentDescription(at + 1, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for at, name in enumerate(("liver", "tumour")[:count])
    ]
    sources = [pydicom.dcmread(file) for file in series]
    identity = (hd.UID(), 9, hd.UID(), 1, "maker", "model", "1", "1")
    hd.seg.Segmentation(sources, pixels, kind, described, *identity, **options).save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_each_type_of_seg_is_read(kind, series, tmp_path):
    fractions = np.stack([np.where(labels() == label, 0.6, 0.3) for label in (1, 2)], axis=-1)
    write_seg(tmp_path / "in/seg.dcm", series, fractions if kind == "FRACTIONAL" else labels(), kind)
    report = ingest(tmp_path / "in", tmp_path / "store")
    (mask,) = masks_of(tmp_path / "store")
    np.testing.assert_array_equal(mask[...], labels())
    assert mask.names == {1: "liver", 2: "tumour"} and mask.date == 0 and mask.mask_of.endswith("/CT_1")
    assert len(report.notes) == (kind == "FRACTIONAL")


def test_a_seg_finds_an_image_that_was_stored_earlier(series, tmp_path):
    seg = write_seg(tmp_path / "seg.dcm", series, labels(), "BINARY")
    assert "neither among the files nor in the store" in ingest(seg, tmp_path / "store").failed[0]
    ingest(tmp_path / "in", tmp_path / "store", key="p/v/CT")
    assert ingest(seg, tmp_path / "store").added == ["p/v/SEG_9"]
    assert ingest(seg, tmp_path / "store", key="p/v/organs").added == ["p/v/organs"]
    assert [mask.mask_of for mask in masks_of(tmp_path / "store")] == ["p/v/CT"] * 2


def converted(path, voxels):
    """As a converter writes the series: rows reversed."""
    return write_nifti(
        path, voxels[:, ::-1], np.array([[-0.8, 0, 0, -10], [0, 0.5, 0, -24.5], [0, 0, 2, 0], [0, 0, 0, 1]])
    )


def test_a_seg_goes_onto_a_converted_image_by_millimetres(series, tmp_path):
    write_seg(tmp_path / "seg.dcm", series, labels(), "BINARY")
    converted(tmp_path / "ct.nii", noise(shape=labels().shape))
    rows = ("subject,session,sequence,path,mask_of", "p,v,organs,seg.dcm,CT", "p,v,CT,ct.nii,")
    report = ingest(write_table(tmp_path / "manifest.csv", *rows), tmp_path / "store")
    np.testing.assert_array_equal(masks_of(tmp_path / "store")[0][...], labels()[:, ::-1])
    assert not report.notes


def test_a_seg_on_other_pixels_or_another_place_is_told(series, tmp_path):
    seg = write_seg(tmp_path / "seg.dcm", series, labels(), "BINARY")
    fine = np.array([[-0.4, 0, 0, -9.8], [0, -0.25, 0, -19.875], [0, 0, 1, -0.5], [0, 0, 0, 1]])
    grids = {"fine": fine, "far": fine + np.eye(4, k=3) * 900, "across": fine[[2, 1, 0, 3]]}
    reports = {}
    for name, affine in grids.items():
        ingest(
            write_nifti(tmp_path / f"{name}.nii", noise(shape=(12, 20, 26)), affine),
            tmp_path / "store",
            key=f"{name}/1/CT",
        )
        reports[name] = ingest(seg, tmp_path / "store", key=f"{name}/1/seg", mask_of="CT")
    np.testing.assert_array_equal(masks_of(tmp_path / "store")[0][...], np.kron(labels(), np.ones((2, 2, 2))))
    assert "nearest" in reports["fine"].notes[0]
    assert "wholly outside" in reports["far"].failed[0] and "another plane" in reports["across"].failed[0]


def test_layers_that_a_file_no_longer_has_are_removed(series, tmp_path):
    write_seg(tmp_path / "in/seg.dcm", series, np.stack([labels() > 0, labels() == 2], axis=-1), "BINARY")
    assert ingest(tmp_path / "in", tmp_path / "store", key="p/v/CT").added == [
        "p/v/CT",
        "p/v/SEG_9",
        "p/v/SEG_9_layer2",
    ]
    write_seg(tmp_path / "in/seg.dcm", series, labels(), "BINARY")
    ingest(tmp_path / "in", tmp_path / "store", key="p/v/CT")
    assert [mask.names for mask in masks_of(tmp_path / "store")] == [{1: "liver", 2: "tumour"}]


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def test_rtstruct_with_a_hole_an_overlap_and_a_point(series, tmp_path):
    def rectangle(index, top, bottom, left, right, kind="CLOSED_PLANAR"):
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        points = [round(at, 3) for x, y in corners for at in (10 + 0.8 * (x - 0.5), 20 + 0.5 * (y - 0.5), 2.0 * index)]
        return item(ContourGeometricType=kind, ContourData=points)

    rois = {
        "body": [rectangle(1, 1, 9, 1, 11), rectangle(1, 3, 5, 4, 6), rectangle(2, -2, 4, 9, 15)],
        "GTV": [rectangle(1, 6, 8, 2, 5)],
        "marker": [rectangle(3, 1, 1, 1, 1, "POINT")],
    }
    structures = dicom_slice(
        noise()[0], (0, 0, 0), "7", Modality="RTSTRUCT", SOPClassUID=pydicom.uid.RTStructureSetStorage
    )
    del structures.PixelData
    studied = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=pydicom.dcmread(series[0]).SeriesInstanceUID)])
    structures.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[studied])]
    structures.StructureSetROISequence = [item(ROINumber=at, ROIName=name) for at, name in enumerate(rois, 1)]
    structures.ROIContourSequence = [
        item(ReferencedROINumber=at, ContourSequence=rois[name]) for at, name in enumerate(rois, 1)
    ]
    structures.save_as(tmp_path / "in/rs.dcm", enforce_file_format=True)
    notes = " ".join(ingest(tmp_path / "in", tmp_path / "store").notes)
    want = np.zeros((2, *labels().shape), np.uint8)
    want[0, 1, 1:9, 1:11], want[0, 1, 3:5, 4:6], want[0, 2, :4, 9:], want[1, 1, 6:8, 2:5] = 1, 0, 1, 2
    masks = masks_of(tmp_path / "store")
    np.testing.assert_array_equal([mask[...] for mask in masks], want)
    assert [mask.names for mask in masks] == [{1: "body", 3: "marker"}, {2: "GTV"}]
    assert "20 of its voxels lie outside" in notes and "open contours" in notes


@given(st.integers(0, 10**6))
def test_filling_agrees_with_scikit_image(seed):
    rng = np.random.default_rng(seed)
    polygons = [rng.uniform(-5, 25, (rng.integers(3, 9), 2)) for _ in range(rng.integers(1, 4))]
    top, left, inside = enclosed(polygons, (20, 20), exclusive=True)
    ours = np.zeros((40, 40), bool)
    ours[top + 10 : top + 10 + inside.shape[0], left + 10 : left + 10 + inside.shape[1]] = inside
    centres = np.argwhere(np.ones((40, 40))) - 10
    np.testing.assert_array_equal(
        ours.ravel(), np.logical_xor.reduce([points_in_poly(centres, one) for one in polygons])
    )


def test_a_cropped_slicer_segmentation_is_padded_to_its_image(tmp_path):
    image, mask = sitk.GetImageFromArray(noise(shape=labels().shape)), sitk.GetImageFromArray(labels())
    mask = mask[0:9, 1:9, 1:5]
    for at, name in enumerate(("liver", "tumour")):
        for field, value in {"Name": name, "Layer": 0, "LabelValue": at + 1}.items():
            mask.SetMetaData(f"Segment{at}_{field}", str(value))
    (folder := tmp_path / "in/p").mkdir(parents=True)
    sitk.WriteImage(image, folder / "ct.nrrd")
    sitk.WriteImage(mask, folder / "Segmentation.seg.nrrd")
    assert not ingest(tmp_path / "in", tmp_path / "store").notes
    (stored,) = masks_of(tmp_path / "store")
    np.testing.assert_array_equal(stored[...], labels())
    assert stored.names == {1: "liver", 2: "tumour"}


@pytest.mark.parametrize("from_nifti", [False, True])
def test_an_exported_seg_reads_back_with_highdicom_alone(from_nifti, tmp_path, cli, recwarn):
    series = write_series(tmp_path / "in", noise(shape=labels().shape), PatientName="Oneword")
    source = converted(tmp_path / "ct.nii", noise(shape=labels().shape)) if from_nifti else tmp_path / "in"
    ingest(source, tmp_path / "store", key="p/v/CT")
    voxels = labels()[:, ::-1] if from_nifti else labels()
    volgrid.open(tmp_path / "store").write("p/v/m", voxels * 3, like="p/v/CT", names={3: "Leber", 6: "Läsion"})
    outcome = cli("export", tmp_path / "store", "p/v/m", tmp_path / "out.dcm", "--source", tmp_path / "in")
    assert outcome.status == 0 and "3 is 1, 6 is 2" in outcome.err
    assert not any("Oneword" in str(warning.message) for warning in recwarn)
    seg, uids = hd.seg.segread(tmp_path / "out.dcm"), [pydicom.dcmread(path).SOPInstanceUID for path in series]
    read = seg.get_pixels_by_source_instance(uids, combine_segments=True, assert_missing_frames_are_empty=True)
    np.testing.assert_array_equal(read, labels())
    assert [seg.get_segment_description(at).segment_label for at in (1, 2)] == ["Leber", "Läsion"]
    ingest(tmp_path / "out.dcm", tmp_path / "store", key="p/v/again")
    np.testing.assert_array_equal(volgrid.open(tmp_path / "store")["p/v/again"][...], voxels)


@pytest.mark.parametrize("volumes", [1, 4])
def test_a_seg_is_written_on_enhanced_mr_whose_frames_each_have_their_spacing(volumes, shared_data, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for path in sorted((shared_data / "scans/dicom-enhanced-4d/dicom").iterdir())[:volumes]:
        image = pydicom.dcmread(path)
        assert "PixelMeasuresSequence" not in image.SharedFunctionalGroupsSequence[0]
        image.save_as(folder / path.name)
    ingest(folder, tmp_path / "store", key="p/v/MR")
    store = volgrid.open(tmp_path / "store")
    voxels = (noise(shape=store["p/v/MR"].grid.shape) > 60).astype(np.uint8)
    export_seg(store.write("p/v/m", voxels, like="p/v/MR", kind="mask"), folder, tmp_path / "out.dcm")
    read = hd.seg.segread(tmp_path / "out.dcm").get_volume(combine_segments=True)
    grid = volgrid.Grid(read.spatial_shape, np.diag([-1, -1, 1, 1]) @ read.affine)
    np.testing.assert_array_equal(volgrid.resample(read.array, grid, store["p/v/MR"].grid, "nearest"), voxels)


def test_a_seg_is_not_exported_onto_other_images(series, tmp_path, cli):
    ingest(tmp_path / "in", tmp_path / "store", key="p/v/CT")
    volgrid.open(tmp_path / "store").write("p/v/m", labels(), like="p/v/CT", kind="mask")
    write_series(tmp_path / "shifted", noise(shape=labels().shape), [(10.4, 20, 2 * at) for at in range(6)])
    write_series(tmp_path / "short", noise(shape=(3, 10, 13)))
    for key, source, message in (
        ("m", "shifted", "not voxels"),
        ("m", "short", "12 labelled"),
        ("CT", "in", "not a 3D mask"),
    ):
        outcome = cli("export", tmp_path / "store", f"p/v/{key}", tmp_path / "out.dcm", "--source", tmp_path / source)
        assert outcome.status == 2 and message in outcome.err and not (tmp_path / "out.dcm").exists()


def test_a_segment_that_skips_slices_is_told(series, tmp_path):
    write_seg(
        tmp_path / "in/seg.dcm",
        series,
        np.ones((6, 10, 13), np.uint8) * (np.arange(6) % 2 == 0)[:, None, None],
        "BINARY",
    )
    assert "are left empty, in liver" in ingest(tmp_path / "in", tmp_path / "store").notes[-1]


def write_contours(path, series, contours):
    """Each is a type, a z in mm, and (column, row) vertices."""
    drawn = [
        item(
            ContourGeometricType=kind,
            ContourData=[round(at, 2) for x, y in points for at in (10 + 0.8 * x, 20 + 0.5 * y, z)],
        )
        for kind, z, points in contours
    ]
    structures = dicom_slice(
        noise()[0], (0, 0, 0), "1", Modality="RTSTRUCT", SOPClassUID=pydicom.uid.RTStructureSetStorage
    )
    del structures.PixelData
    structures.SeriesInstanceUID, structures.SeriesDescription = hd.UID(), "CT"
    studied = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=pydicom.dcmread(series[0]).SeriesInstanceUID)])
    structures.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[studied])]
    structures.StructureSetROISequence = [item(ROINumber=1, ROIName="tumour")]
    structures.ROIContourSequence = [item(ReferencedROINumber=1, ContourSequence=drawn)]
    structures.save_as(path, enforce_file_format=True)


def square(low, high):
    return [(low, low), (high, low), (high, high), (low, high)]


@pytest.mark.parametrize(
    ("kind", "outlines", "count"),
    [
        ("CLOSED_PLANAR", [square(1, 6)], 36),
        ("CLOSED_PLANAR", [square(1, 6), square(1, 6)[::-1]], 36),
        ("CLOSED_PLANAR", [square(0, 8), square(2, 6)], 81 - 9),
        ("CLOSED_PLANAR", [square(-0.5, 8.5), square(1.5, 6.5), square(1.5, 6.5), square(3.5, 4.5)], 81 - 25 + 1),
        ("CLOSED_PLANAR", [square(0.5, 4.5), square(2.5, 6.5)], 28),
        ("CLOSEDPLANAR_XOR", [square(0.5, 4.5), square(2.5, 6.5)], 24),
        ("CLOSED_PLANAR", [[(4, 1), (7, 4), (4, 7), (1, 4)]], 25),
        ("CLOSED_PLANAR", [square(1, 6), []], 36),
    ],
)
def test_what_contours_enclose(kind, outlines, count, series, tmp_path):
    """The image and its structure set have one description and number, and still get a key each."""
    write_contours(tmp_path / "in/rs.dcm", series, [(kind, 2, points) for points in outlines])
    report = ingest(tmp_path / "in", tmp_path / "store")
    (mask,) = masks_of(tmp_path / "store")
    assert mask[1].sum() == mask[...].sum() == count and mask.mask_of.endswith("/CT_1") and len(report.added) == 2
    assert any("empty" in note for note in report.notes) == ([] in outlines)


@given(st.integers(0, 10**6))
def test_a_traced_outline_gives_its_pixels_back(seed):
    """A tracer such as OpenCV's goes through the centres of a shape's outer pixels."""
    pixels = convex_hull_image(np.random.default_rng(seed).random((12, 12)) < 0.2, offset_coordinates=False)
    centres = np.argwhere(pixels).astype(float)
    top, left, inside = enclosed([centres[ConvexHull(centres).vertices] + 0.004], (12, 12), exclusive=False)
    np.testing.assert_array_equal(np.argwhere(inside) + np.array([top, left]), centres)


@pytest.mark.parametrize("format_", ["SEG", "RTSTRUCT"])
def test_a_mask_has_no_holes_where_its_image_was_resampled(format_, tmp_path):
    heights = (0, 2, 6, 11, 13, 20)
    series = write_series(tmp_path / "in", noise(shape=(6, 10, 13)), [(10, 20, z) for z in heights], **PATIENT)
    drawn = np.zeros((6, 10, 13), np.uint8)
    drawn[1:4, 1:7, 1:7] = 1
    if format_ == "SEG":
        write_seg(tmp_path / "in/seg.dcm", series, drawn, "BINARY")
    else:
        write_contours(tmp_path / "in/rs.dcm", series, [("CLOSED_PLANAR", z, square(1, 6)) for z in heights[1:4]])
    assert len(ingest(tmp_path / "in", tmp_path / "store", even_slices=True).notes) == 1
    nearest = np.abs(np.arange(0, 21, 2)[:, None] - heights).argmin(axis=1)
    np.testing.assert_array_equal(masks_of(tmp_path / "store")[0][...], drawn[nearest])


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_no_segment_is_lost_to_odd_numbering(kind, series, tmp_path):
    seg = pydicom.dcmread(write_seg(tmp_path / "in/seg.dcm", series, labels(), kind, omit_empty_frames=False))
    if kind == "FRACTIONAL":
        seg.PixelData = (seg.pixel_array > 0).astype(np.uint8).tobytes()
    elif kind == "LABELMAP":
        seg.PixelData, seg.PixelPaddingValue = np.array([2, 0, 1], np.uint8)[seg.pixel_array].tobytes(), 2
    for segment in seg.SegmentSequence if kind != "FRACTIONAL" else ():
        segment.SegmentNumber = (segment.SegmentNumber - 1) % 3
    for frame in seg.PerFrameFunctionalGroupsSequence if kind == "BINARY" else ():
        frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber -= 1
    seg.save_as(tmp_path / "in/seg.dcm")
    assert len(ingest(tmp_path / "in", tmp_path / "store").notes) == 1
    (mask,) = masks_of(tmp_path / "store")
    np.testing.assert_array_equal(mask[...], labels())
    assert mask.names == {1: "liver", 2: "tumour"}


@pytest.mark.parametrize("name", ["Background", "Hintergrund"])
def test_a_segment_of_the_type_background_is_no_label_whatever_the_padding(name, series, tmp_path):
    seg = pydicom.dcmread(write_seg(tmp_path / "in/seg.dcm", series, labels(), "LABELMAP", omit_empty_frames=False))
    padded = seg.pixel_array.copy()
    padded[:, 0][padded[:, 0] == 0] = 5
    seg.PixelData, seg.PixelPaddingValue, seg.SegmentSequence[0].SegmentLabel = padded.tobytes(), 5, name
    seg.save_as(tmp_path / "in/seg.dcm")
    assert not ingest(tmp_path / "in", tmp_path / "store").notes
    (mask,) = masks_of(tmp_path / "store")
    np.testing.assert_array_equal(mask[...], labels())
    assert mask.names == {1: "liver", 2: "tumour"}


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("name", "value", "written"),
    [("PatientSex", "U", ""), ("PatientBirthDate", "00000000", ""), ("StudyTime", "12:30:00", "123000")],
)
def test_a_seg_is_written_from_a_series_with_placeholders(name, value, written, tmp_path):
    write_series(tmp_path / "in", noise(shape=labels().shape), **{name: value})
    ingest(tmp_path / "in", tmp_path / "store", key="p/v/CT")
    mask = volgrid.open(tmp_path / "store").write("p/v/m", labels(), like="p/v/CT")
    assert export_seg(mask, tmp_path / "in", tmp_path / "out.dcm") == {1: 1, 2: 2}
    assert (pydicom.dcmread(tmp_path / "out.dcm").get(name) or "") == written


@pytest.mark.parametrize(
    ("maker", "kind"), [("person", "MANUAL"), ("prediction", "AUTOMATIC"), ("file", "SEMIAUTOMATIC")]
)
def test_a_seg_says_who_made_its_mask(maker, kind, tmp_path):
    write_series(tmp_path / "in", noise(shape=labels().shape))
    ingest(tmp_path / "in", tmp_path / "store", key="p/v/CT")
    mask = volgrid.open(tmp_path / "store").write(
        "p/v/m", labels(), like="p/v/CT", maker=maker.replace("file", "person")
    )
    if maker == "file":
        volgrid.open(tmp_path / "store").export(mask.key, tmp_path / "mask.nii")
        ingest(tmp_path / "mask.nii", tmp_path / "store", key="p/v/other", kind="mask")
        mask = volgrid.open(tmp_path / "store")["p/v/other"]
    export_seg(mask, tmp_path / "in", tmp_path / "out.dcm")
    assert {one.SegmentAlgorithmType for one in pydicom.dcmread(tmp_path / "out.dcm").SegmentSequence} == {kind}


def test_the_real_structure_sets_give_the_authors_masks(shared_data, tmp_path):
    for modality in ("CT", "PET"):
        folder = shared_data / "sarcoma/dicom/STS_002" / modality
        assert not ingest(folder, tmp_path / modality).failed
        (mask,) = masks_of(tmp_path / modality)
        theirs = read_scan("nifti", [shared_data / f"sarcoma/nifti/STS_002/{modality}_mask.nii.gz"])
        ours = volgrid.resample(mask, mask.grid, theirs.grid) > 0
        assert 2 * (ours & (theirs.voxels > 0)).sum() / (ours.sum() + (theirs.voxels > 0).sum()) > 0.95
