"""The two protocols: `published` gives a benchmark's own numbers, faults included, and `corrected` what it meant."""

from volgrid.errors import InputError

PUBLISHED = "published"
CORRECTED = "corrected"


def checked_protocol(name: str | None) -> str | None:
    if name is None:
        return None
    name = name.strip().casefold()
    if name not in (PUBLISHED, CORRECTED):
        raise InputError(f"There is no protocol {name!r}. Choose {PUBLISHED} or {CORRECTED}.")
    return name
