"""What a model is sent."""

import base64
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class Picture:
    """Grey or RGB uint8 pixels and nothing else, so a file's name and its metadata have no way into a prompt."""

    pixels: NDArray[np.uint8]

    @classmethod
    def read(cls, file: Path | BinaryIO) -> "Picture":
        """An image file as a viewer shows it. Deep grey runs from its least value to its greatest."""
        from PIL import Image, ImageOps

        try:
            with Image.open(file) as opened:
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith(("I", "F")):  # 16 or 32 bits of grey
                    deep = np.nan_to_num(np.asarray(image, np.float64))
                    span = np.ptp(deep) or 1
                    return cls(np.rint((deep - deep.min()) * 255 / span).astype(np.uint8))
                return cls(np.asarray(image if image.mode == "L" else image.convert("RGB")))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            name = file if isinstance(file, Path) else "An embedded image"
            raise InputError(f"{name} cannot be read as an image ({error}). Check the path and --images.") from error

    def squared(self) -> "Picture":
        """In the middle of a black square. An odd pixel goes to the right or below."""
        height, width, *colours = self.pixels.shape
        if height == width:
            return self
        side = max(height, width)
        top = (side - height) // 2
        left = (side - width) // 2
        square = np.zeros((side, side, *colours), self.pixels.dtype)
        square[top : top + height, left : left + width] = self.pixels
        return Picture(square)

    def png(self) -> bytes:
        from volgrid.render.frame_files import png

        return png(self.pixels)


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """A whole volume as a model reads it, and nothing of where it came from."""

    voxels: NDArray[Any]

    def checksum(self) -> str:
        slowest_axis_first = np.argsort(self.voxels.strides)[::-1]  # so that no copy is needed
        in_memory_order = np.ascontiguousarray(self.voxels.transpose(slowest_axis_first))
        return f"{self.voxels.shape} {zlib.crc32(in_memory_order.data)}"


Part = str | Picture | Array


@dataclass(frozen=True, slots=True)
class Prompt:
    """A system message, which may be empty, and the user's texts, pictures and volumes in order.

    `series_names` are those of its series, if it labels them. `sentence` is the finding that it asks for, if any.
    """

    system: str
    parts: tuple[Part, ...]
    series_names: tuple[str, ...] = ()
    sentence: str | None = None

    @property
    def text(self) -> str:
        """The user's texts, one to a line."""
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[NDArray[np.uint8]]:
        return [part.pixels for part in self.parts if isinstance(part, Picture)]

    @property
    def volumes(self) -> list[NDArray[Any]]:
        return [part.voxels for part in self.parts if isinstance(part, Array)]

    @property
    def series(self) -> dict[str, NDArray[Any]]:
        """Each labelled series' frames as one array, or its volume, under a name such as "earlier" or "FLAIR"."""
        if not self.series_names:
            return {}
        stacks = self.volumes or np.split(np.stack(self.images), len(self.series_names))
        return dict(zip(self.series_names, stacks, strict=True))

    def messages(self) -> list[dict[str, Any]]:
        plain = len(self.parts) == 1 and isinstance(self.parts[0], str)
        user = {"role": "user", "content": self.parts[0] if plain else list(map(_part, self.parts))}
        return [{"role": "system", "content": self.system}, user] if self.system else [user]


def _part(part: Part) -> dict[str, Any]:
    """No server takes a volume, so its part serves only to tell requests apart."""
    if isinstance(part, Array):
        return {"type": "volume", "checksum": part.checksum()}
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(part.png()).decode()}"}}
