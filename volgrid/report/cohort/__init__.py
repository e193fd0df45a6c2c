"""What a cohort holds, what it lacks and which of its scans are odd; see docs/store.md. No voxel is read."""

from volgrid.report.cohort.description import Description, describe

__all__ = ["Description", "describe"]
