"""The HTML report, the review page and notebook previews. See docs/report.md."""

from volgrid.report.writing import write_report

__all__ = ["write_report"]
