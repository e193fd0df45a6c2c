"""The cases of a dataset, of a store or of files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from volgrid.data.base import StoreDataset
from volgrid.data.cohort import chosen_sessions
from volgrid.data.patches import PatchDataset
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.ingest.archives import Scratch, archive_stem
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.discovery import Discovery
from volgrid.ingest.options import Location, ReadingKeywords, absolute_paths
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, Report, key_part
from volgrid.ingest.scheduling import store_found
from volgrid.predict.cases import FileCase, StoredCase
from volgrid.predict.matching import Match, Matcher
from volgrid.store import Store, importing
from volgrid.store.keys import sequence_of, session_of
from volgrid.store.listing import refresh_keys
from volgrid.store.subset import Subset

Source = PatchDataset | Store | list[Path]


class Cases(NamedTuple):
    """This process's. `failures` has a message, by name, for each that cannot be tried. `others` are left to the other
    processes. `notes` are what ingest says of the files."""

    cases: Sequence[StoredCase | FileCase]
    failures: dict[str, str]
    others: Sequence[StoredCase | FileCase] = ()
    notes: Sequence[str] = ()


def checked_source(given: object) -> Source:
    if isinstance(given, PatchDataset) and given.transform:
        raise InputError(
            "predict takes a PatchDataset with no transform, since it cannot tell whether a transform moves voxels. "
            "Build one without, and put any change of values in the model."
        )
    if isinstance(given, PatchDataset | Store):
        return given
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(paths, list | tuple) or not paths or not all(isinstance(one, str | os.PathLike) for one in paths):
        what = f"a {type(given).__name__}" if isinstance(given, StoreDataset) else f"{given!r:.80}"
        raise InputError(f"predict takes a PatchDataset, a store, or the paths of scans; not {what}.")
    if len(paths) == 1 and (store := store_at(paths[0])) is not None:
        return store
    paths = absolute_paths(paths)
    if absent := [path for path in paths if not os.path.lexists(path)]:
        raise InputError(f"{absent[0]}: no such file, folder or store. Check the path.")
    return paths


def store_of(source: Source) -> Store | None:
    if isinstance(source, PatchDataset):
        return source.store
    return source if isinstance(source, Store) else None


def store_at(location: Location) -> Store | None:
    store = importing.destination(location)
    if not Path(location).is_file() and importing.exists(store):
        return store
    if "://" in os.fspath(location):
        raise InputError(f"{store.url} is not a volgrid store. Check the address, or make one with `volgrid ingest`.")
    return None


@dataclass(frozen=True)
class CaseFinder:
    """`patterns` choose the scan for a sequence of the recipe. Of all the cases, this process takes its `share`."""

    recipe: Recipe
    patterns: Mapping[str, str]
    share: slice
    reading: ReadingKeywords

    def __post_init__(self) -> None:
        if not isinstance(self.patterns, Mapping):
            raise InputError(f'sequences is a dict of patterns, such as {{"T1": "*mprage*"}}; not {self.patterns!r}.')
        if unknown := [name for name in self.patterns if name not in self.recipe.sequences]:
            raise InputError(f"The model has no sequence {unknown[0]!r}. It takes {', '.join(self.recipe.sequences)}.")

    def in_store(self, source: PatchDataset | Store, subset: Subset) -> Cases:
        """A session that a dataset fills with zeros for an absent sequence is predicted so too."""
        if isinstance(source, PatchDataset):
            store = source.store
            named = source.recipe.sequences
            absent = {case.key: set(named) - set(compress(named, case.present)) for case in source.cases}
            keys = list(absent)
            if subset:
                chosen = {session.key for session in chosen_sessions(store, subset)}
                keys = [key for key in keys if key in chosen]
        else:
            store = source
            absent = {}
            keys = [session.key for session in chosen_sessions(store, subset)]
        if not keys:
            raise InputError(f"{store.url}: no session is selected. Check the subjects against `volgrid ls`.")
        sequences = tuple(self.recipe.sequences)
        cases = [StoredCase(store, key, sequences, self.patterns, absent.get(key, set())) for key in keys]
        own = set(keys[self.share])
        return Cases(cases[self.share], {}, [case for case in cases if case.name not in own])

    def in_files(self, paths: Sequence[Path], out: Path, scratch: Scratch, *, even_slices: bool) -> Cases:
        """What lies in `out` is passed over."""
        if any(out.resolve() == (path if path.is_dir() else path.parent).resolve() for path in paths):
            raise InputError(f"{out} holds the input, so masks would be taken for scans. Give another --out.")
        report = Report()
        discovery = Discovery(
            importing.destination(out),
            report,
            scratch,
            MetadataColumns([], report.notes),
            True,
            self.reading,
            find_cases=False,
        )
        matches, failures = self._matched(discovery, paths)
        root, cases = _root(paths), []
        place = root.parent if root.is_file() and archive_stem(root) is None else root
        for match in matches:
            files = dict(zip(self.recipe.sequences, match.scans, strict=True))
            files = {sequence: self._as_the_model_takes(found, sequence) for sequence, found in files.items()}
            cases.append(FileCase(match.name, files, place, even_slices, _archives(match.scans, scratch)))
        return Cases(cases, failures, notes=report.notes)

    def into_store(self, paths: Sequence[Path], store: Store, scratch: Scratch, *, even_slices: bool) -> Cases:
        """The scans that the model reads are stored first, so that their masks have them to lie on."""
        refresh_keys(store)  # others may have changed the store since the object listed it
        report = Report()
        discovery = Discovery(
            store, report, scratch, MetadataColumns([], report.notes), False, self.reading, find_cases=False
        )
        matches, failures = self._matched(discovery, paths)
        identified = discovery.identify([scan for match in matches for scan in self._in_own_session(match)])
        refused = store_found(store, identified, report.notes, even_slices=even_slices)
        keys = {
            (one.paths, one.options): one.key for one in identified
        }  # a scan that the user has renamed keeps its new key
        cases = []
        for match in matches:
            own = [keys.get((scan.paths, scan.options), "") for scan in match.scans]
            if faults := [refused[key] for key in own if key in refused]:
                failures[match.name] = faults[0]
            elif not all(own) or len(set(map(session_of, own))) > 1:
                failures[match.name] = "its scans do not get one session in the store. Ingest them with a manifest."
            else:
                patterns = dict(zip(self.recipe.sequences, map(sequence_of, own), strict=True))
                cases.append(StoredCase(store, session_of(own[0]), tuple(self.recipe.sequences), patterns))
        return Cases(cases, failures, notes=report.notes)

    def _matched(self, discovery: Discovery, paths: Sequence[Path]) -> tuple[list[Match], dict[str, str]]:
        root = _root(paths)
        broken = [path for path in paths if not path.exists()]  # links, as a shell's pattern may give
        discovery.report.failed += [
            f"{path}: it links to a file that is not there. Mend or remove it." for path in broken
        ]
        found = {scan.key: scan for scan in discovery.find([path for path in paths if path not in broken], None)}
        # Cases are named as if each archive were a folder, and are read from where it was unpacked.
        as_named = [discovery.scratch.with_restored_paths(scan) for scan in found.values()]
        matches = Matcher(self.recipe, root, self.patterns).cases(as_named)
        matches = [match._replace(scans=[found[scan.key] for scan in match.scans]) for match in matches]
        matches += [Match(f"input {number}", [], fault) for number, fault in enumerate(discovery.report.failed, 1)]
        if not matches:
            raise InputError(f"{root} holds only masks. Give the images that the model reads.")
        own = matches[self.share]
        return [one for one in own if not one.fault], {one.name: one.fault for one in own if one.fault}

    def _as_the_model_takes(self, found: FoundScan, sequence: str) -> FoundScan:
        """A file without a modality has that of the training scans, which decides what lies outside it."""
        seen = self.recipe.seen
        trained = seen.modalities[self.recipe.sequences.index(sequence)] if seen else None
        is_mask = self.recipe.normalise[sequence] == "labels"
        modality = found.modality if found.format == "dicom" else trained or found.modality
        return replace(found, kind="mask" if is_mask else "image", guessed=False, modality=modality)

    def _in_own_session(self, match: Match) -> list[FoundScan]:
        """Each scan keeps the key that ingest would give it, unless that session is a folder of several cases."""
        scans = []
        for sequence, found in zip(self.recipe.sequences, match.scans, strict=True):
            own_key = f"{key_part(match.name)}/{ONLY_SESSION}/{key_part(sequence)}"
            scans.append(found if match.is_a_session else replace(found, key=own_key, layout="--key", mask_of=None))
        return scans


def _root(paths: Sequence[Path]) -> Path:
    return paths[0] if len(paths) == 1 else Path(os.path.commonpath([path.parent for path in paths]))


def _archives(scans: Sequence[FoundScan], scratch: Scratch) -> dict[str, Path]:
    """Each file's name with the user's own file that it comes from; empty if none came out of an archive."""
    origins = {path: scratch.origin_of(path) for scan in scans for path in scan.paths}
    if all(path == origin for path, origin in origins.items()):
        return {}
    return {scratch.restore_names(str(path)): origin for path, origin in origins.items()}
