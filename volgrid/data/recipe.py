"""How a scan becomes a network's input."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from volgrid.data.cohort import Missing, Selection
from volgrid.data.fitting import FIT, FieldsToFit, fitted
from volgrid.data.normalise import Rule
from volgrid.data.preparation import DEFAULT_SIZE, Normalising, Preparation, Size, Spacing, TrainingScans, joined
from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.geometry.labels import Labels
from volgrid.outputs import replacing_file
from volgrid.store import StoreLike
from volgrid.store import open as open_store

FORMAT = 2  # format 1 lacks the fourth axes and the checksums of what was seen, and what detectors need
SAVING = "Recipe.save or save_model"  # either may replace a recipe that the other wrote


@dataclass(frozen=True, init=False)
class Recipe(Preparation):
    """The `sequences` that a network reads, their grid and intensities, its patch `size`, and its `labels`.

    `Recipe.fit` chooses them from a cohort. `spacing` and `size` are (slice, row, column), and (row, column) for a 2D
    network. The sequences in `suv` are taken in SUV. docs/training.md defines each field.
    """

    @classmethod
    def fit(
        cls,
        store: StoreLike,
        sequences: Sequence[str],
        *,
        mask: str | None = None,
        boxes: str | None = None,
        subjects: Sequence[str] | None = None,
        where: Mapping[str, object] | None = None,
        missing: Missing = "error",
        quiet: bool = False,
        size: Size | None = None,
        spacing: Spacing | Literal["median"] = "median",
        orientation: str | None = FIT,
        normalise: Normalising = FIT,
        labels: Labels | None = None,
        suv: Sequence[str] | None = None,
        lesion_share: float | None = None,
        box_labels: Sequence[str] = (),
        neighbours: int = 0,
        own_axes: bool | None = None,
    ) -> "Recipe":
        """Chooses each field that is not given from the training `subjects`, and prints the result."""
        selection = Selection(subjects, where, mask=mask, boxes=boxes, missing=missing)
        if own_axes is None:  # a box that is tilted onto other axes grows
            own_axes = bool(boxes and not mask)
        is_median = isinstance(spacing, str) and spacing == "median"
        stated = cls(
            sequences,
            DEFAULT_SIZE if size is None else size,
            spacing=None if is_median else cast(Spacing, spacing),
            orientation=None if orientation == FIT else orientation,
            labels=labels,
            lesion_share=lesion_share or 0.0,
            box_labels=box_labels,
            neighbours=neighbours,
            own_axes=own_axes,
        )
        to_fit = FieldsToFit(
            orientation=orientation == FIT, spacing=is_median, size=size is None, lesion_share=lesion_share is None
        )
        recipe = fitted(stated, to_fit, normalise, suv, open_store(store), selection)
        if not quiet:
            print(recipe)
        return recipe

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """As JSON. `force` replaces a file that somebody has made or changed."""
        with replacing_file(Path(path), SAVING, force=force) as draft, written_whole(draft) as file:
            file.write(recipe_json(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        """From the file that `save` wrote."""
        try:
            fields = msgspec.json.decode(Path(path).read_bytes(), type=dict)
            number = fields.pop("format", None)
            if number not in range(1, FORMAT + 1):
                raise InputError(f"its format is {number}, and this volgrid reads 1 to {FORMAT}")
            if fields["seen"]:
                fields["seen"] = TrainingScans(**{name: _frozen(value) for name, value in fields["seen"].items()})
            fields["labels"] = Labels(**fields["labels"])
            return cls(**fields)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is not a recipe that can be read: {error}. Save it with Recipe.save.") from None

    def __str__(self) -> str:
        spacing = f"{joined(self.spacing)} mm" if isinstance(self.spacing, tuple) else "as stored"
        lines = {"orientation": self.orientation or "as stored", "spacing": spacing, "patch": joined(self.size)}
        for name, rule in self.normalise.items():
            lines[name] = f"{_described(rule)} (in SUV)" if name in self.suv else _described(rule)
        named = ", ".join(
            f"{value} {name}" if name != str(value) else name for value, name in self.labels.names.items()
        )
        lines |= {"labels": named, "regions": ", ".join(self.labels.regions)}
        lines["box labels"] = ", ".join(name or "unnamed" for name in self.box_labels)
        lines["neighbouring slices"] = f"{self.neighbours} on each side" if self.neighbours else ""
        lines["swapped in a mirror"] = ", ".join(f"{one} and {other}" for one, other in self.labels.pairs or ())
        lines["patches on a label"] = f"{self.lesion_share:.0%}" if self.lesion_share > 0 else ""
        return "\n".join(["Recipe", *(f"  {name}: {text}" for name, text in lines.items() if text)])


def recipe_json(recipe: Recipe) -> bytes:
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT} | msgspec.to_builtins(recipe)))


def _described(rule: Rule) -> str:
    if isinstance(rule, tuple) and len(rule) == 4:
        return "clipped to {:.4g} to {:.4g}, less {:.4g}, divided by {:.4g}".format(*rule)
    return "{:g} to {:g} become 0 to 1".format(*rule) if isinstance(rule, tuple) else str(rule or "real-world values")


def _frozen(value: object) -> Any:
    return tuple(value) if isinstance(value, list) else value
