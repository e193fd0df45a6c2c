"""The benchmarks that others published, and the parts that a new suite is made of; see docs/extending.md."""

from volgrid.asking import Picture, Prompt
from volgrid.asking.turns import Evidence, Inquiry, Turn
from volgrid.metrics.scores import Score
from volgrid.scoring.item_suite import ItemSuite
from volgrid.scoring.options import flag
from volgrid.scoring.suite import Batch, Grading, Request, Suite

__all__ = [
    "Batch",
    "Evidence",
    "Grading",
    "Inquiry",
    "ItemSuite",
    "Picture",
    "Prompt",
    "Request",
    "Score",
    "Suite",
    "Turn",
    "flag",
]
