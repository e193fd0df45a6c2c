"""Finds scans, stores them, and registers and annotates them; see docs/ingest.md."""

from volgrid.ingest.plan import Report
from volgrid.ingest.run import ingest
from volgrid.ingest.seg_export import export_seg

__all__ = ["Report", "export_seg", "ingest"]
