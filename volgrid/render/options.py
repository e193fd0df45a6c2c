"""A view from options written as text."""

from collections.abc import Callable
from typing import Any

from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.render.presets import preset
from volgrid.render.volume_presets import VOLUME_PRESETS


def view_from_text(scan: Any, name: str | None = None, slab: int | None = None, **texts: str | None) -> View:
    """The view of a preset, or the default, with any `plane`, `size`, `slices` and `window` given."""
    options = {option: _parsed(option, text) for option, text in texts.items() if text is not None}
    if slab is not None:
        options["slab"] = slab
    if name in VOLUME_PRESETS and "window" in options:
        options["window"] = ",".join(options["window"])
    return View.of(scan.grid, **options) if name is None else preset(name, scan, **options)


def _slices(text: str) -> Any:
    if ":" in text:
        first, stop, step = (int(part) if part else None for part in (*text.split(":", 2), "")[:3])
        if step == 0:
            raise ValueError(text)
        return slice(first, stop, step)
    return [int(part) for part in text.rstrip(",").split(",")] if "," in text else int(text)


_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "plane": (lambda text: tuple(map(float, text.split(","))) if "," in text else text, "a name, or a normal R,A,S"),
    "size": (lambda text: tuple(map(int, text.split("x"))) if "x" in text else int(text), "N or WxH"),
    "slices": (_slices, "a count, START:STOP[:STEP] or a list such as 3,4,9"),
    "window": (lambda text: text.split(","), "one window, or three with commas between"),
}


def _parsed(option: str, text: str) -> Any:
    parse, form = _PARSERS[option]
    try:
        return parse(text)
    except ValueError:
        raise InputError(f"--{option} is {form}, not {text!r}.") from None
