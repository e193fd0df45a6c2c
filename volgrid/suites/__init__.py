"""Benchmarks behind one interface, and `score`, which runs any of them from files to a run folder."""

from volgrid.suites.scoring import score
from volgrid.suites.suite import Batch, Grading, Request, Suite

__all__ = ["Batch", "Grading", "Request", "Suite", "score"]
