"""Benchmarks behind one interface. These are the parts that a new one is made of; see docs/benchmarks.md."""

from volgrid.asking import Picture, Prompt
from volgrid.asking.turns import Evidence, Inquiry, Turn
from volgrid.scoring.item_suite import ItemSuite
from volgrid.scoring.suite import Request

__all__ = ["Evidence", "Inquiry", "ItemSuite", "Picture", "Prompt", "Request", "Turn"]
