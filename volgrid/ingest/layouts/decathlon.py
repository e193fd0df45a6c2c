"""The Medical Segmentation Decathlon and nnU-Net: `imagesTr`, `labelsTr` and so on, beside a `dataset.json`."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.records import read_object
from volgrid.geometry.labels import Labels
from volgrid.ingest.layouts.words import modality_of
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, make_key
from volgrid.store.fields import regions_of

_FOLDER = re.compile(r"(images|labels)(Tr|Ts|Val?)")
_CHANNEL = re.compile(r"(.+)_(\d{4})")
_WITH_MODALITY = re.compile(r"(.+)__(CT|PT)")  # as in HECKTOR


class Decathlon:
    def __init__(self) -> None:
        self._namer = cache(_namer)

    def __call__(self, path: Path, stem: str, format_: str) -> FoundScan | None:
        return name(path, stem, format_) if (name := self._namer(path.parent)) else None


def _namer(folder: Path) -> Callable[[Path, str, str], FoundScan] | None:
    """What names the files of one folder."""
    if not (part := _FOLDER.fullmatch(folder.name)):
        return None
    channels, split = _channels(folder.parent), _has_channel_files(folder.with_name(f"images{part[2]}"))
    layout, modality = "nnU-Net" if split else "Decathlon", cache(modality_of)

    def name_image(path: Path, stem: str, format_: str) -> FoundScan:
        if split and (match := _CHANNEL.fullmatch(stem)):
            case, name = match[1], channels.get(str(int(match[2])), match[2])
            sequence = f"{name}_{match[2]}" if list(channels.values()).count(name) > 1 else name
        elif match := _WITH_MODALITY.fullmatch(stem):
            case, name, sequence = match[1], match[2], match[2]
        else:  # the Decathlon keeps a case's channels in one 4D file
            case, name, sequence = stem, channels.get("0", ""), "image"
        key = make_key(case, ONLY_SESSION, sequence)
        return FoundScan(key, format_, (path,), layout, modality=modality(name), channels=True)

    if part[1] == "images":
        return name_image
    labels = described_labels(folder.parent)
    names = {value: name.strip() for value, name in labels.names.items() if name.strip()}
    names |= {} if labels.ignore is None else {labels.ignore: "ignore"}
    mask = partial(FoundScan, layout=layout, kind="mask", names=names, regions=regions_of(labels))
    return lambda path, stem, format_: mask(make_key(stem, ONLY_SESSION, "label"), format_, (path,))


def _channels(folder: Path) -> dict[str, str]:
    described = read_object(folder / "dataset.json")
    names = described.get("channel_names") or described.get("modality")
    return {number: str(name) for number, name in names.items()} if isinstance(names, dict) else {}


def described_labels(folder: Path) -> Labels:
    """Those of the folder's `dataset.json`, and none if it has no such file."""
    try:
        return Labels.from_dataset_json(read_object(folder / "dataset.json"))
    except InputError as error:
        raise InputError(f"{folder / 'dataset.json'}: {error}") from None


def _has_channel_files(folder: Path) -> bool:
    """In nnU-Net every case has a channel 0000. A Decathlon case that is merely numbered so has no such company."""
    stems = [path.name.partition(".")[0] for path in folder.glob("[!.]*")]
    cases = {match[1] for stem in stems if (match := _CHANNEL.fullmatch(stem))}
    labels = folder.with_name(folder.name.replace("images", "labels"))
    labelled = {path.name.partition(".")[0] for path in labels.glob("[!.]*")}
    return any(f"{case}_0000" in stems for case in cases) and not labelled.intersection(stems)
