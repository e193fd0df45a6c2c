"""The pictures of a page, each kept once, within a budget of bytes."""

import io
import math
from collections.abc import Callable, Hashable, Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from volgrid.report.templating import data_url

_MAGNIFIED_SIDE, _MAGNIFIED_QUALITY = 200, 92  # the page enlarges such frames, and their artefacts with them
_MOST_MISSES = 8  # so that a full cache does not go on rendering for nothing


class PictureCache:
    """`pictures` are JPEG data URLs by name, no more than `side` pixels wide or high."""

    def __init__(self, side: int, quality: int, budget: float = math.inf) -> None:
        self.pictures: dict[str, str] = {}
        self._side, self._quality, self._left = side, quality, budget
        self._stacks: dict[Hashable, list[str] | None] = {}
        self._misses = 0

    def add(self, source: Hashable, draw: Callable[[], Iterable[NDArray[np.uint8]]]) -> list[str] | None:
        """The names of the frames that `draw` gives, or None if they do not all fit."""
        if source not in self._stacks:
            given_up = self._left <= 0 or self._misses >= _MOST_MISSES
            self._stacks[source] = None if given_up else self._keep(draw())
        return self._stacks[source]

    def _keep(self, frames: Iterable[NDArray[np.uint8]]) -> list[str] | None:
        names, fresh, left = [], {}, self._left
        for frame in frames:
            url = self._encoded(frame)
            names.append(name := blake2b(url.encode(), digest_size=9).hexdigest())
            if name not in self.pictures and name not in fresh:
                fresh[name], left = url, left - len(url)
            if left < 0:
                self._misses += 1
                return None
        self.pictures |= fresh
        self._left = left
        return names

    def _encoded(self, frame: NDArray[np.uint8]) -> str:
        image, buffer = Image.fromarray(frame), io.BytesIO()
        image.thumbnail((self._side, self._side), Image.Resampling.LANCZOS)
        quality = _MAGNIFIED_QUALITY if max(image.size) <= _MAGNIFIED_SIDE else self._quality
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        return data_url(buffer.getvalue(), "image/jpeg")
