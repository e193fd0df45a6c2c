"""Groups the scans that ingest finds into cases, and matches each case's scans to a recipe's sequences."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from volgrid.data.recipe import Recipe
from volgrid.formats.scans import split_name
from volgrid.ingest.archives import archive_stem
from volgrid.ingest.layouts.slices import LAYOUT as SLICES
from volgrid.ingest.plan import FoundScan, key_part, session_file_name
from volgrid.store.keys import session_of

_CONTRASTS = re.compile(r"(?<![a-z0-9])(t1(?=w?\b)|t1[cg]|t2(?=w?\b)|t2f|flair|dwi|adc|pd\b|swi|stir)")


class Match(NamedTuple):
    """A case's scans in the recipe's order, or the `fault` that keeps them from being matched.

    `name` is spelt as in its files. It `is_a_session` unless ingest would put other cases' files in the same one.
    """

    name: str
    scans: list[FoundScan]
    fault: str | None = None
    is_a_session: bool = False


class Matcher:
    """`patterns` choose a sequence's scan by its name or its path, where neither that name nor its modality does."""

    def __init__(self, recipe: Recipe, root: Path, patterns: Mapping[str, str]) -> None:
        self._recipe, self._root, self._patterns = recipe, root, patterns
        known = recipe.seen.modalities if recipe.seen else [None] * len(recipe.sequences)
        self._modalities = dict(zip(recipe.sequences, known, strict=True))

    def cases(self, found: Sequence[FoundScan]) -> list[Match]:
        if not self._patterns and (numbered := self._numbered(found)):
            return numbered
        takes_masks, sessions = "labels" in self._recipe.normalise.values(), defaultdict(list)
        for scan in found:
            if scan.kind == "image" or takes_masks or len(found) == 1:
                sessions[scan.key.rpartition("/")[0]].append(scan)
        groups = [group for scans in sessions.values() for group in self._groups(scans, len(sessions) == 1)]
        counts, matches = Counter(group.name.lower() for group in groups), []
        for group in groups:
            session = session_of(group.scans[0].key).replace("/", "_")
            name = group.name if counts[group.name.lower()] == 1 else f"{group.name}_{session}"
            matches.append(self._matched(name, group.scans)._replace(is_a_session=group.is_a_session))
        return matches

    def _numbered(self, found: Sequence[FoundScan]) -> list[Match]:
        """A folder in nnU-Net's form, CASE_0000 and on, whatever else the cases' names suggest. Empty for any other."""
        cases, sequences = defaultdict[str, dict[int, FoundScan]](dict), self._recipe.sequences
        for scan in found:
            named, path = re.fullmatch(r"(.+)_(\d{4})", _stem(scan.paths[0])), scan.paths[0]
            if not named or int(named[2]) >= len(sequences) or self._root not in (path, path.parent):
                return []
            if (
                len(scan.paths) > 1
                or scan.format == "dicom"
                or cases[named[1]].setdefault(int(named[2]), scan) is not scan
            ):
                return []
        if all(len(scans) < len(sequences) for scans in cases.values()):
            return []
        return [
            Match(case, [scans[at] for at in range(len(sequences))])
            if len(scans) == len(sequences)
            else Match(case, [], f"it has {len(scans)} of the model's {len(sequences)} channels. Add the others.")
            for case, scans in cases.items()
        ]

    def _groups(self, scans: list[FoundScan], only: bool) -> Iterator[Match]:
        """A session is one case, unless it is a plain folder whose files' names begin with those of several."""
        subject, session, _ = (_as_spelt(part, scans[0].paths[0]) for part in scans[0].key.split("/"))
        own = session_file_name(subject, session)
        if scans[0].layout == "DICOM":
            folder = Path(os.path.commonpath([path.parent for scan in scans for path in scan.paths]))
            inside = not only and folder != self._root and folder.is_relative_to(self._root)
            name = "_".join(_folder_names(folder.relative_to(self._root))) if inside else _stem(self._root)
            yield Match(name, scans, is_a_session=True)
        elif scans[0].layout != "folders":
            yield Match(own, scans, is_a_session=True)
        else:
            groups, in_root = self._by_prefix(scans), self._root in (scans[0].paths[0], scans[0].paths[0].parent)
            for prefix, members in groups.items():
                if in_root:
                    yield Match(prefix or _stem(self._root), members)
                elif len(groups) > 1:
                    yield Match(f"{own}_{prefix}", members)
                else:
                    yield Match(own, members, is_a_session=True)

    def _by_prefix(self, scans: list[FoundScan]) -> dict[str, list[FoundScan]]:
        """What stands before a sequence's name, or before nnU-Net's channel number, names the case."""
        stems, groups = [_stem(scan.paths[0]) for scan in scans], defaultdict(list)
        names = [_name_pattern(name) for name in self._recipe.sequences]
        names += [rf"(?<=_){at:04}$" for at in range(len(names))]
        hits = [re.search("|".join(names), stem, re.IGNORECASE) for stem in stems]
        prefixes = [hit and stem[: hit.start()].rstrip(" _-.") for stem, hit in zip(stems, hits, strict=True)]
        alone = len(self._recipe.sequences) == 1
        if not alone and not any(hits):
            return {"": scans}
        for scan, stem, prefix in zip(scans, stems, prefixes, strict=True):
            if prefix is None:
                owners = [
                    one
                    for one in prefixes
                    if (one is not None and re.match(rf"{re.escape(one)}(\D|$)|$", stem)) or one == ""
                ]
                numbered = re.search(r"_\d{4}$", stem) and alone
                prefix = max(owners, key=len) if owners and not numbered else stem
            groups[prefix].append(scan)
        for prefix, members in list(groups.items()) if alone and not self._patterns else ():
            named = [scan for scan in members if self._closeness(self._recipe.sequences[0], scan)]
            if len(named) > 1 and self._root == named[0].paths[0].parent:  # such as CT_001 and CT_002
                del groups[prefix]
                groups |= {_stem(scan.paths[0]): [scan] for scan in named}
        return {"": scans} if self._patterns and not any(hits) and not alone else groups

    def _matched(self, case: str, scans: list[FoundScan]) -> Match:
        chosen, has = dict[str, FoundScan](), ", ".join(self._label(scan) for scan in scans[:12])
        for name in sorted(self._recipe.sequences, key=len, reverse=True):  # T1_post takes its scan before T1 does
            if len(rivals := self._rivals(name, [scan for scan in scans if scan not in chosen.values()])) != 1:
                cause = f"{len(rivals)} scans could be" if rivals else "no scan is"
                remedy = f"Choose with --sequence {name}=PATTERN."
                if any(scan.format == "picture" for scan in scans):
                    remedy += " For numbered slices give --spacing, and for sequences in their colours --channels."
                return Match(case, [], f"{cause} the model's {name}, among {has}. {remedy}")
            chosen[name] = rivals[0]
        return Match(case, [chosen[name] for name in self._recipe.sequences])

    def _rivals(self, name: str, scans: list[FoundScan]) -> list[FoundScan]:
        if pattern := self._patterns.get(name, "").lower():
            return [one for one in scans if any(fnmatch(text.lower(), pattern) for text in self._texts(one))]
        modality = self._modalities[name]
        scans = [scan for scan in scans if None in (modality, scan.modality) or scan.modality == modality]
        if best := max((self._closeness(name, scan) for scan in scans), default=0):
            return [scan for scan in scans if self._closeness(name, scan) == best]
        wanted = set(_CONTRASTS.findall(_words(name)))
        told = [set(_CONTRASTS.findall(_words(scan.key.rpartition("/")[2]))) for scan in scans]
        scans = [scan for scan, own in zip(scans, told, strict=True) if not (wanted and own) or wanted == own]
        if len(self._recipe.sequences) == 1:
            return scans
        unique = modality is not None and list(self._modalities.values()).count(modality) == 1
        return [scan for scan in scans if unique and scan.modality == modality]

    def _closeness(self, name: str, scan: FoundScan) -> int:
        """3 for the sequence's own name, 2 for that at the end of a longer one, 1 for it elsewhere, and else 0."""
        own, *others = self._texts(scan)
        number = f"{self._recipe.sequences.index(name):04}"
        if _words(own) == _words(name):
            return 3
        if re.search(rf"{_name_pattern(name)}$|(^|_){number}$", own, re.IGNORECASE):
            return 2
        anywhere = any(re.search(_name_pattern(name), text, re.IGNORECASE) for text in (own, *others))
        contrasts = set(_CONTRASTS.findall(_words(own))) - set(_CONTRASTS.findall(_words(name)))
        return int(anywhere and not (contrasts and _CONTRASTS.search(_words(name))))

    def _texts(self, scan: FoundScan) -> list[str]:
        """Its name as a sequence, and its path within the input."""
        path = scan.paths[0].parent if scan.layout in ("DICOM", SLICES) else scan.paths[0]
        inside = path != self._root and path.is_relative_to(self._root)
        return [scan.key.rpartition("/")[2], *([path.relative_to(self._root).as_posix()] if inside else [])]

    def _label(self, scan: FoundScan) -> str:
        return self._texts(scan)[0] + (f" ({scan.modality})" if scan.modality else "")


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else archive_stem(path) or split_name(path)[0]


def _folder_names(folder: Path) -> list[str]:
    """An archive counts as a folder without its suffix."""
    return [archive_stem(Path(part)) or part for part in folder.parts]


def _as_spelt(part: str, path: Path) -> str:
    """A part of a key as the file or its folders spell it, with its spaces and accents."""
    stem, folders = _stem(path), _folder_names(path.parent)
    names = [stem, stem.rpartition("_")[0], *reversed(folders)]
    names += ["_".join(folders[at:]) for at in range(1, len(folders))]
    return next((name for name in names if name and key_part(name) == part), part)


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", text.lower()))


def _name_pattern(name: str) -> str:
    return r"(?<![a-z0-9])" + r"[\W_]*".join(_words(name).split()) + r"w?(?![a-z0-9])"
