"""What datasets, outlines and scores need of a store beyond its public names."""

from volgrid.store.fast_reads import Snapshot as Snapshot
from volgrid.store.listing import component_rows as component_rows
from volgrid.store.mapping import Store
from volgrid.store.records import BoxSetRecord, Layout, Voxels
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage


def storage_of(store: Store) -> Storage:
    """With a scan's key and `layout_of` it, all that `shards` needs to read its chunks."""
    return store._storage


def layout_of(scan: Scan) -> Layout:
    return scan._voxels.layout


def box_set_record(scan: Scan, name: str) -> BoxSetRecord:
    return scan._record.box_sets[name]


def coarse_level(scan: Scan) -> Voxels | None:
    return scan._record.coarse
