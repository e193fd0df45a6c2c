"""The report: one file with the scores of runs, and a viewer of their items. See docs/report.md."""
