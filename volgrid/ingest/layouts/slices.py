"""Numbered PNG or TIFF pictures, which are the slices of one scan: `p1/p1_17.tif`, with `p1/p1_17_mask.tif`.

The number that counts slices is the one after the word `slice`, or else the last that changes. A number after a word
such as `patient`, `case` or `channel` never counts slices. It takes three files to make a scan, or two with
`--spacing`. JPEG files need `--spacing`, and so do PNG files, unless their names have `slice` or begin with their
patient's folder. A scan is refused if a number is missing or repeated, or if its slices differ in size. So is a mask
that has other numbers than its image.
"""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from volgrid.formats.scans import split_name
from volgrid.formats.scans.volume import ColourChannel, ReadOptions
from volgrid.ingest.layouts.splits import folders_of
from volgrid.ingest.layouts.words import kind_by_name, modality_of, names_a_sequence, names_an_image
from volgrid.ingest.options import ReadingKeywords
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, Report, make_key
from volgrid.store.keys import sequence_of, session_of

LAYOUT = "slices"

_SUFFIXES = (".png", ".tif", ".tiff")
_LEAST_SLICES = 3
_NUMBER = re.compile(r"[0-9]+")
_WEIGHTING = re.compile(r"(?<![a-z0-9])t[12](?![0-9])", re.IGNORECASE)  # its digit counts no slices
_OTHER_WORD = re.compile(r"(?<![a-z])(patient|pt|case|sub|subject|participant|id|c|ch|channel)[\W_]*$", re.IGNORECASE)
_GROUND_TRUTH = re.compile(r"^ground(?:[\W_]*truths?)?(?![a-z])", re.IGNORECASE)
_SLICE_WORD = re.compile(r"(?<![a-z])(slices?|z)[\W_]*$", re.IGNORECASE)
_FILLERS = {"slice", "slices", "frame", "frames", "z", "png", "tif", "tiff", "jpg", "jpeg"}
_FILLERS |= {"train", "training", "val", "valid", "validation", "test"}
_JPEG = (".jpg", ".jpeg")  # seldom slices, so they are stacked only with a spacing
_DATED = re.compile(r"(.*[0-9].*)[_-]((?:19|20)[0-9]{6})")  # a subject's id, and then YYYYMMDD
_SEPARATE = "If each picture is a scan of its own, give --separate-pictures."


class _NumberedSlices(NamedTuple):
    """`name` is what its files are called without their number. They are in the order of those `numbers`."""

    name: str
    numbers: list[int]
    paths: tuple[Path, ...]

    @property
    def is_plainly_slices(self) -> bool:
        """A folder of X-rays is numbered too, but seldom as TIFF, by slice, or after the name of its one patient."""
        first = self.paths[0]
        of_a_patient = bool(_NUMBER.search(first.parent.name)) and first.name.startswith(first.parent.name)
        return first.suffix.lower() != ".png" or "slice" in self.name.lower() or of_a_patient


def name_slices(
    root: Path, files: Sequence[Path], reading: ReadingKeywords, report: Report
) -> tuple[list[FoundScan], list[Path]]:
    """The scans that are made of numbered pictures, and the other files."""
    if reading.separate_pictures:
        return [], list(files)
    least = 2 if reading.spacing else _LEAST_SLICES
    named = [(stack, _named(root, stack)) for stack in _stacks(files, _SUFFIXES + (_JPEG if reading.spacing else ()))]
    image_numbers = defaultdict[str, list[list[int]]](list)
    for stack, found in named:
        if found.kind == "image" and len(stack.paths) >= least:
            image_numbers[session_of(found.key)].append(stack.numbers)

    scans, taken = [], set[Path]()
    for stack, found in named:
        of_images = image_numbers[session_of(found.key)] if found.kind == "mask" else []
        if len(stack.paths) < least and not of_images:
            continue
        taken.update(stack.paths)
        if not (reading.spacing or stack.is_plainly_slices):
            report.failed.append(
                f"{stack.paths[0]}: not stored, since {len(stack.paths):,} pictures are numbered like it. If they are "
                f"the slices of one scan, give --spacing. {_SEPARATE}"
            )
        elif fault := _why_incomplete(stack, of_images):
            report.failed.append(f"{stack.paths[0]}: not stored, since {fault}")
        else:
            scans.append(found)
    if scans and not reading.spacing:
        report.notes.append(f"{root}: numbered pictures are taken as slices. {_SEPARATE}")
    return scans, [path for path in files if path not in taken]


def by_channel(found: FoundScan, channels: Sequence[str]) -> list[FoundScan]:
    """A picture's scan as one scan for each channel that was named."""
    if found.format != "picture" or found.kind == "mask" or not channels:
        return [found]
    # A single picture may share its session with others, so its own name stays in the key.
    prefix = "" if found.layout == LAYOUT else f"{sequence_of(found.key)}_"
    return [
        replace(
            found,
            key=make_key(*session_of(found.key).split("/"), prefix + name),
            modality=modality_of(name),
            options=ReadOptions(channel=ColourChannel(number, len(channels))),
        )
        for number, name in enumerate(channels)
    ]


def _stacks(files: Sequence[Path], suffixes: Sequence[str]) -> Iterator[_NumberedSlices]:
    alike = defaultdict[tuple[Path, str], list[Path]](list)
    for path in files:
        if path.suffix.lower() in suffixes:
            alike[path.parent, _NUMBER.sub("0", split_name(path)[0])].append(path)
    for paths in alike.values():
        stems = [split_name(path)[0] for path in paths]
        field = _slice_field(stems)
        if field is None:
            continue
        slices = defaultdict[str, list[tuple[int, Path]]](list)
        for stem, path in zip(stems, paths, strict=True):
            number = list(_NUMBER.finditer(stem))[field]
            slices[f"{stem[: number.start()]} {stem[number.end() :]}"].append((int(number[0]), path))
        for name, numbered in slices.items():
            numbered.sort()
            yield _NumberedSlices(name, [number for number, _ in numbered], tuple(path for _, path in numbered))


def _slice_field(stems: Sequence[str]) -> int | None:
    """Which of the numbers in these names counts slices: one that is called so, or else the last that changes.

    One that is called a patient's or a channel's never does.
    """
    numbers = [_NUMBER.findall(stem) for stem in stems]
    weightings = {word.end() for word in _WEIGHTING.finditer(stems[0])}
    changing = [
        (field, number)
        for field, number in enumerate(_NUMBER.finditer(stems[0]))
        if number.end() not in weightings
        and not _OTHER_WORD.search(stems[0][: number.start()])
        and len({int(own[field]) for own in numbers}) > 1
    ]
    called_so = [field for field, number in changing if _SLICE_WORD.search(stems[0][: number.start()])]
    fields = called_so or [field for field, _ in changing]
    return fields[-1] if fields else None


def numbering_fault(numbers: Sequence[int], paths: Sequence[Path]) -> str | None:
    """Of files in the order of their slices' numbers."""
    for (number, path), (following, next_path) in pairwise(zip(numbers, paths, strict=True)):
        if following == number:
            return f"{path.name} and {next_path.name} are both slice {number}. Remove one."
        if following > number + 1:
            return f"slice {number + 1} is missing, after {path.name}. Add it."
    return None


def _why_incomplete(stack: _NumberedSlices, image_numbers: list[list[int]]) -> str | None:
    if fault := numbering_fault(stack.numbers, stack.paths):
        return f"{fault} {_SEPARATE}"
    if image_numbers and stack.numbers not in image_numbers:
        first, last = image_numbers[0][0], image_numbers[0][-1]
        return (
            f"this mask has slices {stack.numbers[0]} to {stack.numbers[-1]}, and its image {first} to {last}. Give "
            "each slice a mask with its number, even if that is empty."
        )
    return None


def _named(root: Path, stack: _NumberedSlices) -> FoundScan:
    """Folders, and words with digits in the files' name, say whose scan it is. Other words say which sequence."""
    owners, sequence = list[str](), list[str]()
    folders = folders_of(root, stack.paths[0])
    sources = folders.sources if folders.own or _NUMBER.search(stack.name) else ()  # else nothing names a patient
    for folder in (*folders.groups, *folders.own):
        if folder in sources:
            continue
        words = [word for word in _words(_GROUND_TRUTH.sub("mask", folder)) if word.lower() not in _FILLERS]
        is_numbered_mask = len(words) == 2 and kind_by_name(words[0]) == "mask" and words[1].isdecimal()  # a reader's
        if is_numbered_mask or all(map(names_a_sequence, words)):
            sequence += words
        else:
            owners.append(folder)
    name = stack.name
    for folder in owners or [root.name]:  # files often begin with their folder's name
        name = re.sub(rf"^[\W_]*{re.escape(folder)}(?![^\W_])", "", name, flags=re.IGNORECASE)
    own = [word for word in _words(name) if word.lower() not in _FILLERS]
    ids = [at for at, word in enumerate(own) if _NUMBER.search(word) and not names_a_sequence(word)]
    if ids:
        id_words, own = own[: ids[-1] + 1], own[ids[-1] + 1 :]
        owners.append("_".join(word for word in id_words if not names_a_sequence(word)))
        own = [word for word in id_words if names_a_sequence(word)] + own
    name = _sequence_name(sequence + own)

    subject, *session = owners or [root.name]
    subject, date = _without_date(subject)
    if date:
        session.insert(0, f"{date:%Y%m%d}")
    key, kind = make_key(subject, "_".join(session) or ONLY_SESSION, name), kind_by_name(name)
    modality = modality_of(name) if kind == "image" else None
    return FoundScan(key, "picture", stack.paths, LAYOUT, kind, date, modality, meta=folders.meta if sources else {})


def _sequence_name(words: list[str]) -> str:
    """Words such as "images" and "masks" are left out where another says the same."""
    telling = [
        word for word in words if kind_by_name(word) == "image" and (modality_of(word) or not names_an_image(word))
    ]
    is_mask = any(kind_by_name(word) == "mask" for word in words)
    numbers, names = (dict.fromkeys(word for word in telling if word.isdecimal() is kind) for kind in (True, False))
    return "_".join([*names, *(["mask"] if is_mask else []), *numbers]) or "image"


def _without_date(name: str) -> tuple[str, datetime.date | None]:
    if dated := _DATED.fullmatch(name):
        with suppress(ValueError):  # the digits are no date
            return dated[1], datetime.date.fromisoformat(dated[2])
    return name, None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)
