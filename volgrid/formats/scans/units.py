"""The length units that files name."""

from pathlib import Path

from volgrid.errors import InputError

_NO_LENGTH = ("", "pixel", "px", "voxel", "???")
_MILLIMETRES = {
    **dict.fromkeys(("nm", "nanometer"), 1e-6),
    **dict.fromkeys(("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "micrometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1.0),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("m", "meter"), 1e3),
}


def millimetres_per(unit: str, path: Path) -> float | None:
    """None for a unit that is no length, such as "pixel"."""
    name = unit.strip().lower().replace("metre", "meter").removesuffix("s")
    if name in _NO_LENGTH:
        return None
    if name not in _MILLIMETRES:
        raise InputError(f"{path}: the unit {unit!r} is not a known length. Write its spacing in mm or um.")
    return _MILLIMETRES[name]
