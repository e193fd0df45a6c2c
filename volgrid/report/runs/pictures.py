"""A page's pictures. A report holds them, within a budget of bytes, and a review draws each when it is asked for."""

import io
from collections.abc import Callable, Hashable
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from volgrid.geometry import View
from volgrid.render.pictures import frames
from volgrid.render.placing import upright
from volgrid.render.stills import only_frame, overlay_png
from volgrid.render.volumes import Renderable
from volgrid.report.shared.site import HttpReply
from volgrid.report.shared.templating import data_url

REPORT_SIDE = 448
_MAGNIFIED_SIDE = 200  # the page enlarges such frames, and their artefacts with them
_REVIEW_SIDE = 2048
_REPORT_QUALITY = 80
_FINE_QUALITY = 92
_MOST_MISSES = 8  # so that a full cache does not go on rendering for nothing


class FrameStack(NamedTuple):
    """`draw` gives one of `length` frames, counted from 0: its pixels, or the codes of a mask's `overlay`."""

    length: int
    draw: Callable[[int], NDArray[np.uint8]]
    overlay: bool = False

    def encoded(self, at: int, side: int, quality: int) -> HttpReply:
        if self.overlay:
            return HttpReply(overlay_png(self.draw(at)), "image/png")
        image = Image.fromarray(self.draw(at))
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
        if max(image.size) <= _MAGNIFIED_SIDE:
            quality = _FINE_QUALITY
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        return HttpReply(buffer.getvalue(), "image/jpeg")


def scan_stack(source: Renderable, view: View) -> FrameStack:
    source.require(view.grid, 0)
    source, view = upright(source, view)
    return FrameStack(len(view), lambda at: frames(source, only_frame(view, at))[0])


class PictureCache:
    """`pictures` are data URLs by name, each kept once."""

    def __init__(self, budget: float) -> None:
        self.pictures: dict[str, str] = {}
        self._stacks: dict[Hashable, list[str] | None] = {}
        self._left = budget
        self._misses = 0

    def add(self, source: Hashable, stack: FrameStack) -> list[str] | None:
        """The frames' names, or None if they do not all fit."""
        if source not in self._stacks:
            given_up = self._left <= 0 or self._misses >= _MOST_MISSES
            self._stacks[source] = None if given_up else self._keep(stack)
        return self._stacks[source]

    def _keep(self, stack: FrameStack) -> list[str] | None:
        names = []
        fresh = {}
        left = self._left
        for at in range(stack.length):
            url = data_url(*stack.encoded(at, REPORT_SIDE, _REPORT_QUALITY))
            name = blake2b(url.encode(), digest_size=9).hexdigest()
            names.append(name)
            if name not in self.pictures and name not in fresh:
                fresh[name] = url
                left -= len(url)
            if left < 0:
                self._misses += 1
                return None
        self.pictures |= fresh
        self._left = left
        return names


class ServedPictures:
    """A frame's name is its route under `route`."""

    def __init__(self, route: str) -> None:
        self._route = route
        self._stacks: list[FrameStack] = []

    def add(self, source: Hashable, stack: FrameStack) -> list[str]:
        self._stacks.append(stack)
        return [f"{self._route}/{len(self._stacks) - 1}/{at}" for at in range(stack.length)]

    def picture(self, stack: int, at: int) -> HttpReply | None:
        known = stack < len(self._stacks) and at < self._stacks[stack].length
        return self._stacks[stack].encoded(at, _REVIEW_SIDE, _FINE_QUALITY) if known else None
