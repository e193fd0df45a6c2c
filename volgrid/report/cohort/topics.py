"""The kinds of outlier, in the order in which they are shown."""

from typing import NamedTuple

FAULTS = (
    "damage",
    "mask off its image",
    "empty mask",
    "duplicate",
    "spacing",
    "values",
    "units",
    "modality",
    "label",
    "registration",
)
"""Each is probably a mistake in the data."""

UNUSUAL = ("orientation", "shape", "resolution", "intensity", "label volume")
"""Each sets a scan apart from the others, and may well be right."""


class Outlier(NamedTuple):
    key: str
    topic: str
    reason: str

    @property
    def is_fault(self) -> bool:
        return self.topic in FAULTS
