"""The run folder: what one `volgrid score` found. See docs/scoring.md."""

from volgrid.runs.run import Run, open_run

__all__ = ["Run", "open_run"]
