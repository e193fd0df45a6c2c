"""What a mask's numbers mean: their names, the regions that they form, and which of them mirror each other."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from numbers import Integral
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.sides import has_side, other_side, same_name, sides_of

_FEW_LABELS, _SAMPLED_ROWS = 16, 4096


@dataclass(frozen=True)
class Labels:
    """Label `names` by value, with 0 the background. A network's channel c scores the label c.

    `regions` name sets of labels, and a network may score those instead, with a sigmoid each. `painted` is then the
    label that each region is written as, in their order; by default that is the one that no smaller region has.
    Voxels labelled `ignore` count in no score. `pairs` swap under mirroring, and by default their names tell them.
    """

    names: Mapping[int, str] = field(default_factory=dict)
    _: KW_ONLY
    regions: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ignore: int | None = None
    painted: Sequence[int] | None = None
    pairs: Sequence[Sequence[int]] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.names, Mapping) and isinstance(self.regions, Mapping)):
            raise InputError('Give labels as in Labels({1: "kidney", 2: "tumour"}, regions={"whole": [1, 2]}).')
        ignore = None if self.ignore is None else _values([self.ignore], "ignore")[0]
        named = zip(_values(list(self.names), "A name"), map(str, self.names.values()), strict=True)
        names = {value: name for value, name in sorted(named) if value not in (0, ignore)}
        regions = {str(name): _values(values, f"The region {name!r}") for name, values in self.regions.items()}
        for name, values in regions.items():
            if not values or 0 in values or ignore in values:
                raise InputError(f"The region {name!r} is {values}. Give it labels other than 0 and the ignored one.")
        painted = None if self.painted is None else _values(self.painted, "painted")
        if painted is not None and len(painted) != len(regions):
            raise InputError(f"painted has a label for each of the {len(regions)} regions, not {painted}.")
        pairs = _named_pairs(names) if self.pairs is None else tuple(_values(pair, "A pair") for pair in self.pairs)
        if len({value for pair in pairs for value in pair if len(pair) == 2}) != 2 * len(pairs):
            raise InputError(f"pairs lists labels two by two, each once, as in [(1, 2)]; not {self.pairs!r}.")
        vars(self).update(names=names, regions=regions, ignore=ignore, painted=painted, pairs=pairs)

    @classmethod
    def of(cls, labels: "Labels | Mapping[int, str] | None") -> "Labels":
        """From names by value. A label that is named "ignore" is the ignored one, as in nnU-Net."""
        if isinstance(labels, Labels):
            return labels
        names = {} if labels is None else labels
        named = names.items() if isinstance(names, Mapping) else ()
        return cls(names, ignore=next((value for value, name in named if str(name).lower() == "ignore"), None))

    @classmethod
    def from_dataset_json(cls, described: Mapping[str, Any]) -> "Labels":
        """From the content of a `dataset.json`: the Decathlon's {"1": "liver"}, or nnU-Net's {"liver": 1}.

        Where one of nnU-Net's is a list of labels, each of them is a region.
        """
        labels = described.get("labels") or {}
        if not isinstance(labels, Mapping):
            raise InputError(f'"labels" in dataset.json is an object, such as {{"liver": 1}}; not {labels!r:.80}.')
        if all(isinstance(name, str) and str(value).isdecimal() for value, name in labels.items()):
            return cls.of(labels)
        sets = {name: _values(one if isinstance(one, list) else [one], repr(name)) for name, one in labels.items()}
        names = {values[0]: name for name, values in sets.items() if len(values) == 1}
        single = cls(names, ignore=sets["ignore"][0] if "ignore" in sets else None)  # only in lower case, to nnU-Net
        if all(len(values) == 1 for values in sets.values()):
            return single
        regions = {name: values for name, values in sets.items() if values not in ((0,), (single.ignore,))}
        return cls(single.names, regions=regions, ignore=single.ignore, painted=described.get("regions_class_order"))

    @property
    def values(self) -> list[int]:
        """Those that are named or in a region."""
        return sorted({*self.names, *(value for values in self.regions.values() for value in values)})

    @property
    def channels(self) -> int:
        """How many scores a network gives for a voxel: one for each region, or else for 0 and each label."""
        return len(self.regions) or max(self.values, default=1) + 1

    def region_masks(self, mask: Any) -> Any:
        """An array or a tensor of labels as booleans, whose one channel becomes a channel for each region.

        It is an item's mask or a batch's, in 3D or 2D. The shape (1, 1, row, column) is taken as a 2D batch of one.
        """
        if not self.regions:
            raise InputError("These labels have no regions. Give Labels(regions=…).")
        channel_axis = _channel_axis(tuple(mask.shape))
        masks = [reduce(or_, (mask == value for value in values)) for values in self.regions.values()]
        if isinstance(mask, np.ndarray):
            return np.concatenate(masks, channel_axis)
        import torch

        return torch.cat(masks, channel_axis)

    def painting(self, channels: int) -> list[tuple[int, int]] | None:
        """How that many scores become labels: (a channel, the label written where it says yes), in the order of
        writing, which has larger regions first. None means that the highest score wins."""
        if channels != len(self.regions):
            if 1 < channels == len(self.values) == self.values[-1]:
                raise InputError(
                    f"The model gives {channels} scores for {channels} labels, so none is the background's. If each "
                    "has a sigmoid, name them with labels=Labels(regions=…); if not, give its labels as names=."
                )
            return [(0, 1)] if channels == 1 else None
        if self.painted is not None:
            return list(enumerate(self.painted))
        regions = sorted(enumerate(self.regions.values()), key=lambda region: -len(region[1]))
        steps = []
        for at, (channel, values) in enumerate(regions):
            later = {value for _, smaller in regions[at + 1 :] for value in smaller}
            steps.append((channel, next((value for value in values if value not in later), values[0])))
        return steps

    def written(self, channels: int) -> dict[int, str]:
        """The names for a mask that is made from that many scores. One score for several labels has no name."""
        merged = channels == 1 and not self.regions and self.values != [1]
        return {value: name for value, name in self.names.items() if name != str(value) and not merged}

    def mirrored(self, value: int) -> int:
        """The label that this one becomes in a mirror."""
        return next((sum(pair) - value for pair in self.pairs or () if value in pair), value)

    def in_a_mirror(self, mask: NDArray[Any]) -> NDArray[Any]:
        """The mask with each pair's labels swapped."""
        if not self.pairs:
            return mask
        values = np.arange(least := min(int(mask.min()), 0), int(mask.max()) + 1)
        return np.array(list(map(self.mirrored, values.tolist())), mask.dtype)[mask - least if least else mask]

    def mirrored_channels(self, count: int) -> list[int]:
        """For each of a network's channels, the one that scores the same thing in a mirror."""
        if count != len(self.regions):
            return [twin if (twin := self.mirrored(value)) < count else value for value in range(count)]
        sets = [set(values) for values in self.regions.values()]
        twins = [set(map(self.mirrored, values)) for values in sets]
        return [sets.index(twin) if twin in sets else at for at, twin in enumerate(twins)]


def looks_like_labels(voxels: NDArray[Any]) -> bool:
    """Whether these are whole numbers that are few, or that come in runs, as a mask's do and an image's do not."""
    if voxels.dtype.kind not in "iuf":
        return voxels.dtype.kind == "b"
    rows = voxels.reshape(-1, voxels.shape[-1])
    rows = rows[(rows != rows[:, :1]).any(axis=1) | (rows[:, 0] != rows[0, 0]) | (np.arange(len(rows)) == 0)]
    rows = rows[:: -(-len(rows) // _SAMPLED_ROWS)]
    if not (np.isfinite(rows).all() and (rows == np.rint(rows)).all()):
        return False
    values, counts = np.unique(rows, return_counts=True)
    repeats = (rows[:, 1:] == rows[:, :-1])[rows[:, 1:] != values[counts.argmax()]]
    return bool(len(values) <= _FEW_LABELS or (repeats.size and repeats.mean() > 0.6))


def _values(values: Any, what: str) -> tuple[int, ...]:
    """JSON writes the keys of an object as text."""
    given: list[Any] = list(values) if np.ndim(values) == 1 else [None]
    if not all(isinstance(one, Integral | str) and str(one).removeprefix("-").isdecimal() for one in given):
        raise InputError(f"{what} needs labels, which are whole numbers; not {values!r:.80}.")
    return tuple(map(int, given))


def _channel_axis(shape: tuple[int, ...]) -> int:
    """It stands before a volume's three axes or a slice's two, and has a length of 1."""
    before_volume, before_slice = -4, -3
    axes = (before_volume, before_slice) if len(shape) > 4 else (before_slice, before_volume)
    for axis in axes:
        if len(shape) >= -axis and shape[axis] == 1:
            return axis
    raise InputError(f"A mask has one channel, as in (batch, 1, row, column). This one has the shape {shape}.")


def _named_pairs(names: Mapping[int, str]) -> tuple[tuple[int, ...], ...]:
    values = {same_name(name): value for value, name in names.items() if has_side(name)}
    twins = {value: values.get(same_name(other_side(name)), value) for value, name in names.items()}
    return tuple((value, twin) for value, twin in twins.items() if value < twin and twins[twin] == value)


def has_lone_side(labels: Labels) -> bool:
    """Whether a label has a side and no twin, so that no label is right for it in a mirror."""
    paired = {value for pair in (*(labels.pairs or ()), *_named_pairs(labels.names)) for value in pair}
    return any(has_side(name) for value, name in labels.names.items() if value not in paired)


def shared_labels(masks: Mapping[str, Labels]) -> tuple[dict[int, str], list[tuple[int, ...]]]:
    """The names and the pairs of several masks, which are by key. A label whose names differ is named by its number."""
    _require_one_value_a_name(masks)
    spellings = defaultdict[int, dict[tuple[str, ...], str]](dict)
    for labels in masks.values():
        for value, name in labels.names.items():
            spellings[value].setdefault(same_name(name), name)
    names = {value: next(iter(found.values())) if len(found) == 1 else str(value) for value, found in spellings.items()}
    pairs = sorted({*_named_pairs(names), *(tuple(pair) for labels in masks.values() for pair in labels.pairs or ())})
    for value, twins in Counter(value for pair in pairs for value in pair).items():
        if twins > 1 or len(set(map(sides_of, spellings[value].values()))) > 1:
            raise InputError(
                f"Label {value} is {' and '.join(map(repr, spellings[value].values()))} in these masks, which disagree "
                "on its side or its twin. Relabel some, or say what the labels mean with labels=Labels(…)."
            )
    return names, pairs


def _require_one_value_a_name(masks: Mapping[str, Labels]) -> None:
    firsts: dict[tuple[str, ...], tuple[int, str]] = {}
    for key, labels in masks.items():
        for spelling, value in {same_name(name): value for value, name in labels.names.items()}.items():
            first_value, first_key = firsts.setdefault(spelling, (value, key))
            if first_value != value:
                name = labels.names[value]
                raise InputError(f"{name!r} is label {first_value} in {first_key} and {value} in {key}. Relabel one.")
