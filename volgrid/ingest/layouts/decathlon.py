"""The Medical Segmentation Decathlon and nnU-Net: `imagesTr`, `labelsTr` and so on, beside a `dataset.json`."""

import re
from functools import cache
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.records import read_object
from volgrid.geometry.labels import Labels
from volgrid.ingest.layouts.words import modality_of
from volgrid.ingest.plan import ONLY_SESSION, Found, make_key
from volgrid.store.records import regions_of

_FOLDER = re.compile(r"(images|labels)(Tr|Ts|Val?)")
_CHANNEL = re.compile(r"(.+)_(\d{4})")


class Decathlon:
    def __init__(self) -> None:
        self._channels, self._has_channel_files = cache(_channels), cache(_has_channel_files)
        self._labels = cache(described_labels)

    def __call__(self, path: Path, stem: str, format_: str) -> Found | None:
        if not (folder := _FOLDER.fullmatch(path.parent.name)):
            return None
        channels = self._channels(path.parent.parent)
        split = self._has_channel_files(path.parent.with_name(f"images{folder[2]}"))
        layout = "nnU-Net" if split else "Decathlon"
        if folder[1] == "labels":
            labels = self._labels(path.parent.parent)
            names = {value: name.strip() for value, name in labels.names.items() if name.strip()}
            names |= {} if labels.ignore is None else {labels.ignore: "ignore"}
            regions = regions_of(labels)
            return Found(
                make_key(stem, ONLY_SESSION, "label"), format_, (path,), layout, "mask", names=names, regions=regions
            )
        if split and (match := _CHANNEL.fullmatch(stem)):
            case, name = match[1], channels.get(str(int(match[2])), match[2])
            sequence = f"{name}_{match[2]}" if list(channels.values()).count(name) > 1 else name
        else:  # the Decathlon keeps a case's channels in one 4D file
            case, name, sequence = stem, channels.get("0", ""), "image"
        return Found(
            make_key(case, ONLY_SESSION, sequence), format_, (path,), layout, modality=modality_of(name), channels=True
        )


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
