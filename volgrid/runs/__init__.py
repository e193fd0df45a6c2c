"""The run folder: what one `volgrid score` found. See docs/runs.md."""

from volgrid.runs.run import Run, open_run

__all__ = ["Run", "open_run"]
