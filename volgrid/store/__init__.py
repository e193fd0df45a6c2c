"""Scans in Zarr, by key. Reading a local disk starts no thread. No read imports zarr or numba.

Users have the names in `__all__`. The rest of volgrid has those, and the modules below. All other modules are the
store's inside: its records, its storage and its commits. setup.cfg and tests/store/test_inside.py hold that boundary.

Plain values, and rules that need no store:

    keys            how keys are spelled, taken apart and sorted
    fields          the types of a scan's fields, such as `Kind`, `Stats` and `Registration`
    values          which voxels can be stored, and which are labels
    summaries       the statistics and the parts that are kept of an array
    findings        findings and their places
    box_sets        a box set and its thresholds

Reading:

    subset          which scans `subjects` and `where` choose
    listing         many scans at once, and what is known of each without its voxels
    fast_reads      chunks and snapshots, for loader workers
    nifti           a stored scan as NIfTI; `nifti_arrays` does the same for an array

Changing:

    importing       scans from files
    annotations     a scan's findings and box sets
    alignment       references, registrations, and a mask's scan and grid
    patients        salts, day 0, and metadata from tables
    naming          one name for one sequence
    training_scans  which scans a model was trained on
    check           finds damage, and repairs it
"""

from volgrid.store.findings import Finding, MaskLabel, SliceBoxes, VolumeBox
from volgrid.store.mapping import Store, create, open
from volgrid.store.mapping import StoreLike as StoreLike
from volgrid.store.placement import require_placed
from volgrid.store.scan import Scan
from volgrid.store.session import Session

__all__ = [
    "Finding",
    "MaskLabel",
    "Scan",
    "Session",
    "SliceBoxes",
    "Store",
    "VolumeBox",
    "create",
    "open",
    "require_placed",
]
