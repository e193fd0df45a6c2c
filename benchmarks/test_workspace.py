"""Selecting among and describing many scans, and the peak memory of ingesting a very large one."""

import time

import numpy as np
import pytest
import SimpleITK as sitk
from msgspec.structs import replace

import volgrid
from benchmarks.processes import VOLGRID, Process
from tests.ingest.files import write_nifti, write_series
from volgrid.store import catalog, layout
from volgrid.store.records import ScanRecord
from volgrid.store.storage import storage_at

SCANS = 30_000
SHAPE = (1000, 512, 512)
MASK_BOXES = "import volgrid; assert len(volgrid.metrics.mask_boxes(volgrid.open(sys.argv[1])['p/1/scan'])) == 100"


def test_selecting_by_metadata(tmp_path, race, record):
    """Only the records and the catalog are written, since selecting reads no voxels."""
    volgrid.create(tmp_path).write("first/1/T1", np.ones((1, 1, 1)), grid=volgrid.Grid.unoriented((1, 1, 1)))
    template = layout.read(storage := storage_at(tmp_path), "first/1/T1", ScanRecord)
    for at in range(SCANS):
        meta = {"site": "ABCDE"[at % 5], "age": 20 + at % 60, "sex": "FM"[at % 2], "diagnosis": f"code {at % 7}"}
        meta |= {"manufacturer": "SIEMENS", "field_strength_t": 3.0, "echo_time_ms": 2.5, "repetition_time_ms": 2300.0}
        (folder := tmp_path / f"sub-{at // 3}/1/scan{at % 3}").mkdir(parents=True)
        (folder / "zarr.json").write_bytes(layout.encode(replace(template, meta=meta)))
    catalog.rebuild(storage, 0)

    def select():
        assert len(volgrid.open(tmp_path).select(site="A", age=lambda age: age >= 50)) == SCANS // 10

    seconds = race(select, {}, clock=time.process_time)["volgrid"]
    record("open, and select among 30,000 scans of 8 fields (CPU)", seconds, at_most=1, unit=" s")


def test_describing(tmp_path, race, record):
    """10,000 subjects, each with an MR, a PET and a mask of 3 labels in 12 parts on a grid that is not its image's."""
    store, rng = volgrid.create(tmp_path / "few"), np.random.default_rng(0)
    grid, labels = volgrid.Grid((24, 32, 32), np.diag([3.0, 1, 1, 1])), np.zeros((20, 32, 32), np.uint8)
    labels[2:18:4, 4:28:8, 10:20] = np.array([[1], [2], [3]])
    store.write("p/1/T1", rng.normal(500, 100, grid.shape), grid=grid, modality="MR")
    store.write("p/1/PET", rng.random(grid.shape), grid=grid, modality="PT", units="SUV")
    store.write("p/1/mask", labels, grid=volgrid.Grid(labels.shape, grid.affine), names={1: "a", 2: "b", 3: "c"})
    templates = {key.rpartition("/")[2]: scan._record for key, scan in store.items()}
    storage = volgrid.create(tmp_path / "many")._storage
    for at in range(SCANS // 3):
        meta = {"site": "ABCDE"[at % 5], "age": 20 + at % 60, "sex": "FM"[at % 2], "manufacturer": "SIEMENS"}
        for name, template in templates.items():
            stats = replace(template.native.stats, mean=rng.random())
            own = replace(template, meta=meta, native=replace(template.native, stats=stats))
            (folder := tmp_path / f"many/sub-{at}/1/{name}").mkdir(parents=True)
            own = replace(own, mask_of=f"sub-{at}/1/T1") if name == "mask" else own
            (folder / "zarr.json").write_bytes(layout.encode(own))
    catalog.rebuild(storage, 0)
    plain = Process(VOLGRID, "describe", tmp_path / "many")
    page = Process(VOLGRID, "describe", tmp_path / "many", "--out", tmp_path / "cohort.html")
    seconds = race(plain, {"page": page}, rounds=3)
    assert "10,000 subjects" in (tmp_path / "cohort.html").read_text()
    record("volgrid describe, 30,000 scans", seconds["volgrid"], at_most=10, unit=" s")
    record("volgrid describe --out, 30,000 scans", seconds["page"], at_most=10, unit=" s")


def ct():
    noise = np.random.default_rng(0).integers(0, 2000, (10, *SHAPE[1:]), np.int16)
    return np.tile(noise, (SHAPE[0] // 10, 1, 1))


def organs():
    """100 labels, which fill most of the volume."""
    mask = np.zeros(SHAPE, np.uint8)
    for label in range(100):
        index, row, column = np.array(np.unravel_index(label, (4, 5, 5))) * (250, 100, 100)
        mask[index + 5 : index + 245, row + 5 : row + 95, column + 5 : column + 95] = label + 1
    return mask


WRITERS = {
    "CT with an intercept, .nii.gz": lambda at: write_nifti(at / "scan.nii.gz", ct(), slope=1, intercept=-1024),
    "CT with an intercept, DICOM": lambda at: write_series(at, ct(), RescaleSlope=1, RescaleIntercept=-1024),
    "CT, .nrrd": lambda at: sitk.WriteImage(sitk.GetImageFromArray(ct()), at / "scan.nrrd"),
    "100-label mask, .nii.gz": lambda at: write_nifti(at / "mask.nii.gz", organs()),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_memory_of_a_large_ingest(name, tmp_path, record):
    (source := tmp_path / "source").mkdir()
    WRITERS[name](source)
    processes = {"ingest": Process(VOLGRID, "ingest", source, "--store", tmp_path / "store", "--key", "p/1/scan")}
    if "mask" in name:
        processes["mask_boxes"] = Process(MASK_BOXES, tmp_path / "store")
    for job, process in processes.items():
        process()
        record(f"{job}, peak memory: 512×512×1000 {name}", process.megabytes * 2**20 / 1e9, at_most=1.5, unit=" GB")
