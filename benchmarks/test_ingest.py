"""Registration of the real FLAIR pair, and a large CT."""

import shutil
import subprocess
import sys
from itertools import count

import nibabel as nib
import numpy as np
import pytest

import volgrid
from benchmarks.processes import VOLGRID, Process, with_children
from tests.ingest.real_pair import error_mm, write_manifest

NIBABEL = "import nibabel, numpy; numpy.asarray(nibabel.load(sys.argv[1]).dataobj)"


def test_registering_the_flair_pair(shared_data, tmp_path, race, record):
    manifest, stores = write_manifest(shared_data, tmp_path), (tmp_path / str(number) for number in count())
    command = [sys.executable, "-m", "volgrid", "ingest", manifest, "--register", "--store"]
    seconds = race(lambda: subprocess.run([*command, next(stores)], check=True, capture_output=True), {}, rounds=2)
    record("FLAIR pair: the whole `ingest --register`", seconds["volgrid"], at_most=10, unit=" s")
    off = error_mm(shared_data, volgrid.open(tmp_path / "0"))
    record("FLAIR pair: from the authors' transform", off, at_most=0.5, unit=" mm")


@pytest.mark.headline
def test_a_large_ct(large_ct, tmp_path, race, record):
    """Whole processes, in CPU time."""
    nib.Nifti1Image(large_ct[0].T, np.diag([0.7, 0.7, 0.7, 1])).to_filename(path := tmp_path / "ct.nii.gz")
    ours, peer = Process(VOLGRID, "ingest", path, "--store", store := tmp_path / "store"), Process(NIBABEL, path)

    def anew():
        shutil.rmtree(store, ignore_errors=True)
        ours()

    seconds = race(anew, {"nibabel": peer}, clock=with_children)
    name, memory = "ingest of a 400×512×512 CT", f"volgrid {ours.megabytes:,.0f} MB, nibabel {peer.megabytes:,.0f} MB"
    record(
        f"{name}: time over nibabel's reading", seconds["volgrid"] / seconds["nibabel"], at_most=1.25, detail=seconds
    )
    record(f"{name}: memory over nibabel's", ours.megabytes / peer.megabytes, at_most=1, detail=memory)
