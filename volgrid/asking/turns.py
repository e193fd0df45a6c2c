"""What a model is shown for an item, and the record of where it came from."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from volgrid.answers import Dialect
from volgrid.asking import Picture, Prompt
from volgrid.asking.prompt import Array
from volgrid.asking.scan_finder import ScanFinder
from volgrid.asking.wording import Wording
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View
from volgrid.store.subset import Subset

if TYPE_CHECKING:
    from volgrid.render import VolumePreset

NATIVE = "native"
"""As `volumes`, the arrays that a benchmark itself defines."""


class Evidence(NamedTuple):
    """Pictures from one source: the frames of a scan `key` through a `view`, or one image file at `path`.

    `label` says to a person what they are. Only `pictures`, or a whole volume's `array`, can go into a prompt.
    """

    pictures: Sequence[Picture]
    label: str = ""
    key: str | None = None
    view: View | None = None
    path: Path | None = None
    array: Array | None = None

    def to_dict(self) -> dict[str, Any]:
        values = {
            "label": self.label,
            "key": self.key,
            "path": str(self.path.absolute()) if self.path else None,
            "view": self.view.to_dict() if self.view else None,
        }
        return {name: value for name, value in values.items() if value}


@dataclass(frozen=True, slots=True)
class Turn:
    """One request. `view` is what the answer's boxes are drawn on. `counts` tell of evidence that was left out.

    `then` makes a further request from the reply to this one, without its thinking. Where boxes are asked for,
    `write_boxes` gives the answer that has them, `ndim` says whether they are 2D or 3D, and `key` is the view's scan.
    """

    prompt: Prompt
    evidence: Sequence[Evidence] = ()
    step_id: str | None = None
    view: View | None = None
    counts: Counter[str] = field(default_factory=Counter)
    then: "Callable[[str], Turn] | None" = None
    write_boxes: Callable[[Boxes], str] | None = None
    ndim: int = 2
    key: str | None = None


@dataclass(frozen=True)
class Inquiry:
    """What to ask and how: the arguments of `volgrid.ask`. `force` is that of `volgrid evidence`."""

    items: Path
    wording: Wording
    store: str | None = None
    images: Path | None = None
    protocol: str | None = None
    dialect: Dialect | None = None
    ablations: frozenset[str] = frozenset()
    max_images: int | None = None
    volumes: "str | VolumePreset | None" = None
    subset: Subset = field(default_factory=Subset)
    force: bool = False

    @cached_property
    def scans(self) -> ScanFinder:
        if self.store is None:
            raise InputError("Its evidence is in a scan. Give the store with --store, or image files with --images.")
        return ScanFinder(self.store)

    def locate(self, name: str) -> Path:
        """A path from the item file, under `--images` or else beside that file. It may not lead out of there."""
        root = self.images or self.items.parent
        path = root / PurePosixPath(name.replace("\\", "/"))
        if ".." in path.parts[len(root.parts) :] or not path.absolute().is_relative_to(root.absolute()):
            raise InputError(f"The path {name!r} leads out of {root}. Give --images a folder that holds the images.")
        return path

    def image(self, name: str, label: str = "") -> Evidence:
        path = self.locate(name)
        return Evidence([Picture.read(path)], label, path=path)

    def frames(self, key: str, view: View, label: str = "") -> Evidence:
        from volgrid.render import frames

        return Evidence(list(map(Picture, frames(self.scans.store[key], view))), label, key, view)

    def volume(self, key: str, view: View, label: str = "") -> Evidence:
        from volgrid.render import volume

        return Evidence([], label, key, view, array=Array(volume(self.scans.store[key], view)))


def view_of_pictures(pictures: Sequence[Picture]) -> View | None:
    """For image files of one size, whose place in the patient is not known."""
    sizes = {(picture.pixels.shape[0], picture.pixels.shape[1]) for picture in pictures}
    if len(sizes) != 1:
        return None
    height, width = sizes.pop()
    return View.stored(Grid.unoriented((len(pictures), height, width)))


def lettered(options: Sequence[str], form: str = "{}) {}") -> str:
    return "\n".join(form.format(chr(ord("A") + at), option) for at, option in enumerate(options))
