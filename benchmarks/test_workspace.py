"""Selecting among many scans, and the peak memory of ingesting a very large one."""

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
