"""Finds scans, stores them, and registers and annotates them; see docs/ingest.md."""

from volgrid.ingest.exporting import export_seg
from volgrid.ingest.plan import Report
from volgrid.ingest.run import ingest

__all__ = ["Report", "export_seg", "ingest"]
