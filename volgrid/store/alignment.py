"""Changes where scans lie: a subject's reference, each scan's registration, and a mask's scan and grid.

Finding a transform is the caller's work. Here it is stored, with the aligned copy that follows from it.
"""

from msgspec.structs import replace

from volgrid.geometry.grid import Grid
from volgrid.store import commits, misplacement
from volgrid.store.edits import transforms
from volgrid.store.fields import PlainGrid, Registration
from volgrid.store.keys import subject_of
from volgrid.store.mapping import Store
from volgrid.store.records import Reference, ScanRecord
from volgrid.store.scan import Scan


def fix_reference(scan: Scan) -> tuple[str, Grid]:
    """Makes the scan its subject's reference, unless there is one. Returns the key and the grid of the reference."""
    offered = Reference(scan.key, PlainGrid.of(scan.grid))
    subject = commits.update_subject(
        scan._storage, subject_of(scan.key), lambda old: replace(old, reference=old.reference or offered)
    )
    reference = subject.reference or offered
    return reference.key, reference.grid.build()


def after(target: Scan, step: Registration) -> Registration:
    """A scan's whole registration, from its own `step` away from a `target` that is registered already."""
    return transforms.after(target, step)


def set_registration(scan: Scan, registration: Registration, reference_grid: Grid) -> Scan:
    return transforms.set_registration(scan, registration, reference_grid)


def settle(store: Store, subject: str, *, followers_only: bool = False) -> list[str]:
    """Brings each transform of a subject into step with the one that it starts from. Returns the keys that changed."""
    return transforms.settle(store._storage, subject, followers_only=followers_only)


def set_mask_of(mask: Scan, image_key: str, *, keep_existing: bool = False) -> Scan:
    """Says which scan a mask was drawn on."""

    def linked(record: ScanRecord) -> ScanRecord:
        if keep_existing and record.mask_of:
            return record
        return replace(record, mask_of=image_key)

    return Scan(mask._storage, mask.key, commits.amend(mask._storage, mask.key, mask.checksum, linked))


def lost_header_fault(mask: Scan, image: Scan) -> str | None:
    """What to tell the user if the mask has the image's shape, but was saved without its affine."""
    if misplacement.lost_header(mask.grid, image.grid):
        return misplacement.lost_header_message(mask.key, image.key)
    return None


def copy_grid(mask: Scan, image: Scan) -> None:
    """Gives a mask the grid of its scan. Its copies on other grids are dropped."""
    transforms.copy_grid(mask, image)
