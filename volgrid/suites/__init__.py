"""Benchmarks behind one interface. These are the parts that a new one is made of; see docs/benchmarks.md."""

from volgrid.chat import Picture, Prompt
from volgrid.harness.item_suite import ItemSuite
from volgrid.harness.showing import Evidence, Inquiry, Turn
from volgrid.harness.suite import Request

__all__ = ["Evidence", "Inquiry", "ItemSuite", "Picture", "Prompt", "Request", "Turn"]
