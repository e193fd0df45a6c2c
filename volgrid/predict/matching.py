"""Groups the scans that ingest finds into cases, and matches each case's scans to a recipe's sequences."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.ingest.plan import ONLY_SESSION, Found, key_part

_CONTRASTS = re.compile(r"(?<![a-z0-9])(t1(?=w?\b)|t1[cg]|t2(?=w?\b)|t2f|flair|dwi|adc|pd\b|swi|stir)")


class Files(NamedTuple):
    """A case's scans in the recipe's order, or the `fault` that keeps them from being matched."""

    name: str
    scans: list[Found]
    fault: str | None = None


class Matcher:
    """`patterns` choose a sequence's scan by its name or its path, where neither that name nor its modality does."""

    def __init__(self, recipe: Recipe, root: Path, patterns: Mapping[str, str]) -> None:
        if unknown := [name for name in patterns if name not in recipe.sequences]:
            raise InputError(f"The model has no sequence {unknown[0]!r}. It takes {', '.join(recipe.sequences)}.")
        self._recipe, self._root, self._patterns = recipe, root, patterns
        known = recipe.seen.modalities if recipe.seen else [None] * len(recipe.sequences)
        self._modalities = dict(zip(recipe.sequences, known, strict=True))

    def cases(self, found: Sequence[Found]) -> list[Files]:
        if not self._patterns and (numbered := self._numbered(found)):
            return numbered
        takes_masks, sessions = "labels" in self._recipe.normalise.values(), defaultdict(list)
        for scan in found:
            if scan.kind == "image" or takes_masks or len(found) == 1:
                sessions[scan.key.rpartition("/")[0]].append(scan)
        groups = [
            (name, session, scans)
            for session, all_ in sessions.items()
            for name, scans in self._groups(all_, len(sessions) == 1)
        ]
        counts = Counter(name.lower() for name, *_ in groups)
        return [
            self._matched(key_part(name if counts[name.lower()] == 1 else f"{name}_{session}"), scans)
            for name, session, scans in groups
        ]

    def _numbered(self, found: Sequence[Found]) -> list[Files]:
        """A folder in nnU-Net's form, CASE_0000 and on, whatever else the cases' names suggest. Empty for any other."""
        cases, sequences = defaultdict[str, dict[int, Found]](dict), self._recipe.sequences
        for scan in found:
            named, path = re.fullmatch(r"(.+)_(\d{4})", _stem(scan.paths[0])), scan.paths[0]
            if not named or int(named[2]) >= len(sequences) or self._root not in (path, path.parent):
                return []
            if scan.format == "dicom" or cases[key_part(named[1])].setdefault(int(named[2]), scan) is not scan:
                return []
        if all(len(scans) < len(sequences) for scans in cases.values()):
            return []
        return [
            Files(case, [scans[at] for at in range(len(sequences))])
            if len(scans) == len(sequences)
            else Files(case, [], f"it has {len(scans)} of the model's {len(sequences)} channels. Add the others.")
            for case, scans in cases.items()
        ]

    def _groups(self, scans: list[Found], only: bool) -> Iterator[tuple[str, list[Found]]]:
        """A session is one case, unless it is a plain folder whose files' names begin with those of several."""
        subject, session, _ = scans[0].key.split("/")
        own = subject if session == ONLY_SESSION else f"{subject}_{session}"
        if scans[0].layout == "DICOM":
            folder = Path(os.path.commonpath([path.parent for scan in scans for path in scan.paths]))
            inside = not only and folder != self._root and folder.is_relative_to(self._root)
            yield "_".join(folder.relative_to(self._root).parts) if inside else _stem(self._root), scans
        elif scans[0].layout != "folders":
            yield own, scans
        else:
            groups, in_root = self._by_prefix(scans), self._root in (scans[0].paths[0], scans[0].paths[0].parent)
            for prefix, members in groups.items():
                if in_root:
                    yield prefix or _stem(self._root), members
                else:
                    yield f"{own}_{prefix}" if len(groups) > 1 else own, members

    def _by_prefix(self, scans: list[Found]) -> dict[str, list[Found]]:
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

    def _matched(self, case: str, scans: list[Found]) -> Files:
        chosen, has = dict[str, Found](), ", ".join(self._label(scan) for scan in scans[:12])
        for name in sorted(self._recipe.sequences, key=len, reverse=True):  # T1_post takes its scan before T1 does
            if len(rivals := self._rivals(name, [scan for scan in scans if scan not in chosen.values()])) != 1:
                cause = f"{len(rivals)} scans could be" if rivals else "no scan is"
                return Files(
                    case, [], f"{cause} the model's {name}, among {has}. Choose with --sequence {name}=PATTERN."
                )
            chosen[name] = rivals[0]
        return Files(case, [chosen[name] for name in self._recipe.sequences])

    def _rivals(self, name: str, scans: list[Found]) -> list[Found]:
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

    def _closeness(self, name: str, scan: Found) -> int:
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

    def _texts(self, scan: Found) -> list[str]:
        """Its name as a sequence, and its path within the input."""
        path = scan.paths[0].parent if scan.layout == "DICOM" else scan.paths[0]
        inside = path != self._root and path.is_relative_to(self._root)
        return [scan.key.rpartition("/")[2], *([path.relative_to(self._root).as_posix()] if inside else [])]

    def _label(self, scan: Found) -> str:
        return self._texts(scan)[0] + (f" ({scan.modality})" if scan.modality else "")


def _stem(path: Path) -> str:
    return split_name(path)[0] if path.is_file() else path.name


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", text.lower()))


def _name_pattern(name: str) -> str:
    return r"(?<![a-z0-9])" + r"[\W_]*".join(_words(name).split()) + r"w?(?![a-z0-9])"
