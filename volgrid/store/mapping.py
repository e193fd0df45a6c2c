"""A store as a mapping from keys to scans."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from volgrid import page_makers
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import Labels
from volgrid.store import catalog, commits, layout, metadata
from volgrid.store.fields import FourthAxis, Maker
from volgrid.store.findings import Finding
from volgrid.store.keys import SET_MARK, MissingKeyError, checked_key, is_key, subject_of
from volgrid.store.naming_rules import Naming, Rules
from volgrid.store.records import ScanRecord
from volgrid.store.scan import Scan
from volgrid.store.session import Session, session_order
from volgrid.store.storage import Storage, storage_at

_NEAR_CANDIDATES = 2000


class Store(Mapping[str, Any]):
    """`store["subject/session/sequence"]` is a `Scan`, and `store["subject/session"]` a `Session`.

    A look-up always sees the latest commit. The list of keys is read once, when first needed, and again after
    a change made through this object.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @property
    def url(self) -> str:
        return self._storage.url

    @property
    def subjects(self) -> list[str]:
        return sorted({key.partition("/")[0] for key in self._keys})

    def sessions(self, subject: str) -> list[Session]:
        """In date order. Those without a date come last: one named as a baseline, and then the others by name."""
        names = catalog.children(self._storage, subject) if is_key(subject, 1) else []
        folders = [Session(self._storage, f"{subject}/{name}") for name in names]
        sessions = [session for session in folders if len(session)]
        if not sessions:
            raise self._missing(subject, "subject", 1)
        return sorted(sessions, key=session_order)

    def select(self, /, **where: Any) -> list[str]:
        """The keys of the scans whose metadata, `kind`, `modality`, `subject`, `session` and `sequence` are as given.

        A condition is a value, a list of values, None for no value, or a function that tests a value.
        """
        return metadata.select(catalog.listed_fields(self._storage), where, self.url)

    def describe(self, /, **where: Any) -> Any:
        """What it holds, who lacks which sequence, and which scans are odd; of all scans, or as in `select`."""
        return page_makers.make("cohort", self, **where)

    def write(
        self,
        key: str,
        voxels: Any,
        *,
        like: str | Scan | None = None,
        grid: Grid | None = None,
        kind: str | None = None,
        names: Labels | Mapping[int, str] | None = None,
        sentences: Mapping[int, str] | None = None,
        meta: Mapping[str, Any] | None = None,
        modality: str | None = None,
        units: str | None = None,
        fourth_axis: FourthAxis | None = None,
        maker: Maker = "person",
    ) -> Scan:
        """Store an array or a tensor of (slice, row, column) on the grid of the scan `like`, or on `grid`.

        A key that exists changes only in its voxels and in what is given here, and needs neither `like` nor `grid`.
        A new scan is a mask if it is boolean, has `names` or holds labels, unless `kind` says "image" or "mask". From
        a scan of its own subject it takes the date, the metadata and the registration, and a mask counts as drawn on
        that scan. With `maker="prediction"`, only a prediction is replaced, and nothing of it stays.
        """
        from volgrid.store.edits.from_array import ArrayDescription, write_array

        if isinstance(like, str):
            like = self[like]
        place = grid if like is None else like
        if (like is not None and grid is not None) or not isinstance(place, Scan | Grid | None):
            raise InputError(f"{key}: say where the voxels lie, with either like= and a scan or grid= and a Grid.")
        self._forget_keys()
        description = ArrayDescription(place, kind, names, sentences, meta or {}, modality, units, fourth_axis, maker)
        return write_array(self._storage, key, voxels, description)

    def set_meta(self, name: str | Mapping[str, Mapping[str, Any]], /, **fields: Any) -> list[str]:
        """Set metadata on the scans of a subject, a session or a key, and list them. None removes a field.

        Give `set_meta("sub-01", fold=0)`, or many at once as `set_meta({"sub-01": {"fold": 0}, …})`. A subject's or a
        session's later scans get its metadata too.
        """
        from volgrid.store.edits.meta import set_meta

        given = {name: {}} if isinstance(name, str) else name
        checked = {one: metadata.checked_meta({**own, **fields}, one) for one, own in given.items()}
        return set_meta(self._storage, checked, {one: self._scans_under(one) for one in checked})

    def annotate(
        self, key: str, findings: Iterable[Finding] | Boxes, *, name: str | None = None, maker: Maker = "person"
    ) -> Scan:
        """Replace a scan's findings or, with a `name`, its box set of that name. None at all says that it has none.

        A box set is `Boxes` in the scan's voxels, whose `item`, if given, says which lesion each box is of. With
        `maker="prediction"`, only a prediction is replaced.
        """
        from volgrid.store.edits import annotations, box_sets

        scan = self[checked_key(key, self.url)]
        if name is None and (isinstance(findings, Boxes) or maker != "person"):
            raise InputError(
                f'{key}: this would replace its findings, which are the reference. Give name="…" to keep the boxes '
                "beside them as a box set, or give a person's Findings."
            )
        if maker not in ("person", "prediction"):
            raise InputError(f'{key}: maker is "person" or "prediction", not {maker!r}.')
        commits.create_store(self._storage)
        if name is None:
            annotations.set_findings(scan, cast(Iterable[Finding], findings))
        else:
            box_sets.put(scan, name, box_sets.new_record(scan, findings, maker))
        return self[key]

    def accept_transform(self, key: str) -> list[str]:
        """Use the transform that was found or given for a scan, doubtful or not. Returns the keys that changed."""
        return self._decide(key, accept=True)

    def undo_transform(self, key: str) -> list[str]:
        """Place a scan by its header again. Returns the keys that changed, with those that are aligned through it."""
        return self._decide(key, accept=False)

    def remove(self, key: str, *more: str, force: bool = False) -> list[str]:
        """Remove scans and their voxels, or box sets, as KEY:NAME. Returns a note on each scan that depended on them.

        Without `force`, nothing is removed if another scan is drawn on or registered to one of them, or if a key
        names a whole session or subject. Nor is anything if a key is not found, as others may be mistyped too.
        """
        from volgrid.store.edits import box_sets, removal

        failures = Failures()
        sets = []
        keys = {}
        for name in (key, *more):
            if SET_MARK in name:
                sets += self.matching_box_sets(name, failures=failures)
            else:
                keys[name] = self._scans_under(name, removal.traces)
        whole = next((name for name in keys if not is_key(name)), None)
        if whole and not force:
            raise InputError(
                f"Nothing was removed: {whole} holds {', '.join(keys[whole])}. Name the scans, or use --force "
                "(force=True) to remove them all."
            )
        self._forget_keys()
        notes = removal.remove(self._storage, [one for scans in keys.values() for one in scans], force=force)
        for scan_key, name in sets:
            box_sets.remove(self._storage, scan_key, name)
        failures.raise_all(notes)
        return notes

    def rename(self, key: str, new_key: str) -> list[str]:
        """Give a scan, a session or a subject a free name. Returns a note on each link that could not follow.

        For box sets, `key` is KEY:NAME and `new_key` their new name.
        """
        from volgrid.store.edits import box_sets, removal

        if SET_MARK in key:
            same_scans = key.rpartition(SET_MARK)[0] + SET_MARK
            failures = Failures()
            sets = self.matching_box_sets(key, failures=failures)
            box_sets.rename(self._storage, sets, new_key.removeprefix(same_scans))
            failures.raise_all([])
            return []
        self._forget_keys()
        return removal.rename(self._storage, key, new_key, self._scans_under(key, removal.traces))

    def name_sequences(self, rules: Rules, *, dry_run: bool = False) -> Naming:
        """Rename scans by their modality and their present name, as with {"T1": "MR:*t1*", "tumour": "mask:MR:*"}.

        A scan that fits two names, and two scans that would get one key, are left as they are and listed.
        """
        from volgrid.store.edits import sequences

        self._forget_keys()
        naming = sequences.name_sequences(self._storage, self.subjects, rules, dry_run=dry_run)
        self._forget_keys()
        return naming

    def matching(self, *names: str) -> list[str]:
        """The keys that those subjects, sessions, keys and patterns such as "*/T1" stand for. Each must have one."""
        keys = dict[str, None]()
        for name in names:
            if is_key(name) and name in self:
                keys[name] = None
            elif not any(sign in name for sign in "*?["):
                keys |= dict.fromkeys(self._scans_under(name))
            elif found := [key for key in self if fnmatchcase(key, name)]:
                keys |= dict.fromkeys(found)
            else:
                raise MissingKeyError(f"{self.url} has no key like {name!r}. `volgrid ls` shows the keys.")
        return list(keys)

    def matching_box_sets(self, name: str, *, failures: Failures | None = None) -> list[tuple[str, str]]:
        """The key and the set's name for each box set that KEY:NAME stands for. KEY is as for `matching`.

        With `failures`, a damaged scan among several is noted there and passed over.
        """
        scans, _, set_name = name.rpartition(SET_MARK)
        found = []
        keys = self.matching(scans or "*")
        for key in keys:
            with failures.case(key) if failures is not None and len(keys) > 1 else nullcontext():
                if set_name in self[key].box_sets:
                    found.append((key, set_name))
        if not found:
            raise MissingKeyError(f"{self.url} has no box set {name!r}. `volgrid ls` shows each scan's box sets.")
        return found

    def export(
        self,
        keys: str | Iterable[str],
        out: str | os.PathLike[str],
        *,
        aligned: bool = False,
        straighten: bool = False,
        force: bool = False,
    ) -> list[Path]:
        """Write scans as NIfTI, and list the files. `keys` are as for `matching`.

        `out` is a file, a pattern such as "labels/{subject}.nii.gz", or a folder, which gets
        subject/session/sequence.nii.gz. `straighten` resamples a tilted stack, which ITK would refuse. `force` replaces
        files that somebody has made or changed. If one of several scans fails, the others are written, and a
        `FailedCasesError` then names it.
        """
        from volgrid.store import nifti

        chosen = self.matching(*([keys] if isinstance(keys, str) else keys))
        paths = nifti.export_paths(chosen, os.fspath(out))
        failures = Failures()
        scans = nifti.scans_to_export(self, chosen, failures, aligned=aligned)
        scans = nifti.export_all(scans, paths, failures, straighten=straighten, force=force)
        if len(chosen) == 1:
            failures.raise_first()
        for scan in scans:
            for note in nifti.export_notes(scan, straighten=straighten):
                warnings.warn(note, stacklevel=2)
        written = [paths[scan.key] for scan in scans]
        failures.raise_all(written)
        return written

    def coarsen(self, spacing: float | tuple[float, float, float] | None) -> list[str]:
        """Keep a coarser copy beside each scan that is finer than `spacing` in mm, and list those scans.

        Datasets at that spacing or a coarser one then read the copy, which is faster. None drops the copies.
        `volgrid check --repair` then frees their space. A scan has at most one copy.
        """
        from volgrid.store.edits.copies import coarsen

        commits.create_store(self._storage)
        return coarsen(list(self.values()), spacing)

    def __getitem__(self, key: str) -> Any:
        record = layout.read(self._storage, key, ScanRecord) if is_key(key) else None
        if record:
            return Scan(self._storage, key, record)
        if is_key(key, 2):
            if session := Session(self._storage, key):
                return session
            raise self._missing(key, "session", 2)
        raise self._missing(key, "scan", 3)

    def __contains__(self, key: object) -> bool:
        if is_key(key, 2):
            return bool(Session(self._storage, str(key)))
        return is_key(key) and layout.exists(self._storage, str(key))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - a miss must not pay for suggestions

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._storage,)

    def _repr_html_(self) -> str:
        return page_makers.make("store", self)

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    @cached_property
    def _keys(self) -> list[str]:
        return catalog.listed_keys(self._storage)

    def _forget_keys(self) -> None:
        vars(self).pop("_keys", None)

    def _decide(self, key: str, *, accept: bool) -> list[str]:
        from volgrid.store.edits.transforms import decide

        scan = self[checked_key(key, self.url)]
        commits.create_store(self._storage)
        return decide(scan, accept=accept)

    def _scans_under(self, name: str, find: Callable[[Storage, str], list[str]] | None = None) -> list[str]:
        """The keys that a scan's, a session's or a subject's name stands for."""
        parts = min(3, str(name).count("/") + 1)
        find = find or (lambda storage, subject: catalog.walk_keys(storage, [subject]))
        keys = find(self._storage, subject_of(name)) if is_key(name, parts) else []
        keys = [key for key in keys if f"{key}/".startswith(f"{name}/")]
        if not keys:
            raise self._missing(name, ("subject", "session", "scan")[parts - 1], parts)
        return keys

    def _missing(self, key: object, what: str, parts: int) -> MissingKeyError:
        from difflib import get_close_matches

        subject = str(key).partition("/")[0]
        subjects = catalog.children(self._storage, "")
        near = [subject] if subject in subjects else get_close_matches(subject, subjects[:_NEAR_CANDIDATES], cutoff=0.4)
        folders = catalog.walk_keys(self._storage, near)[:_NEAR_CANDIDATES]
        names = {"/".join(folder.split("/")[:parts]) for folder in folders} - {key}
        close = [name for name in sorted(names) if name.lower() == str(key).lower()]
        close = close or get_close_matches(str(key), sorted(names), cutoff=0.3)
        advice = f"Did you mean {' or '.join(close)}?" if close else "`volgrid ls` shows the keys."
        return MissingKeyError(f"{self.url} has no {what} {key!r}. {advice}")


StoreLike = Store | str | os.PathLike[str]
"""What may be given wherever a store is wanted."""


def open(path_or_url: StoreLike) -> Store:
    """Open the store in a folder or at s3://bucket/prefix. This reads one small file, whatever the store's size."""
    if isinstance(path_or_url, Store):
        return path_or_url
    storage = storage_at(path_or_url)
    if not layout.is_store(storage):
        raise InputError(f"{storage.url} is not a volgrid store. Check the path, or make one with `volgrid ingest`.")
    return Store(storage)


def create(path_or_url: StoreLike) -> Store:
    """Make an empty store in a new or empty folder, or at s3://bucket/prefix. One that is there is opened as it is."""
    if isinstance(path_or_url, Store):
        return path_or_url
    storage = storage_at(path_or_url)
    if not layout.is_store(storage):
        commits.create_store(storage)
    return Store(storage)
