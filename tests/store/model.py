"""Random changes to a store, each beside the same change to a plain dictionary."""

import random
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest

import volgrid
from tests.ingest.files import write_nifti
from volgrid import VolgridError
from volgrid.ingest import ingest
from volgrid.store import catalog
from volgrid.store.check import check
from volgrid.store.storage import storage_at

SHAPE = (4, 8, 8)
GRID = volgrid.Grid(SHAPE, np.eye(4)[[2, 1, 0, 3]])
KEYS = [f"{subject}/{session}/{name}" for subject in "ab" for session in "12" for name in "xyz"]


@dataclass(frozen=True)
class Entry:
    """`file` is the name of its source, and `from_file` the voxels that that had."""

    voxels: bytes
    kind: str
    maker: str
    mask_of: str | None = None
    file: str | None = None
    from_file: bytes | None = None
    names: tuple = ()
    tag: int | None = None


def under(name, key):
    return f"{key}/".startswith(f"{name}/")


class Machine:
    def __init__(self, url, folder, seed):
        self.store, self.folder, self.random = volgrid.create(url), folder, random.Random(seed)
        self.storage, self.scans, self.files, self.done = storage_at(url), {}, {}, set()

    def run(self, steps):
        changes = [self.ingest, self.write, self.predict] * 3 + [self.rename, self.remove] * 2
        changes += [self.coarsen, self.repair, self.tag]
        for _ in range(steps):
            self.random.choice(changes)()
            self.compare()
        self.repair()

    def voxels(self, kind):
        rng = np.random.default_rng(self.random.getrandbits(32))
        return rng.integers(0, 3 if kind == "mask" else 900, SHAPE).astype(np.int16)

    def attempt(self, name, allowed, change):
        """A change that the dictionary forbids must be refused."""
        self.done.add((name, bool(allowed)))
        if allowed:
            change()
        else:
            with pytest.raises(VolgridError):
                change()
        return allowed

    def image_beside(self, key):
        images = [one for one, entry in self.scans.items() if entry.kind == "image" and one[0] == key[0] and one != key]
        return self.random.choice(images) if images else None

    def ingest(self):
        key, force = self.random.choice(KEYS), self.random.random() < 0.1
        old = self.scans.get(key)
        name = old.file if old and old.file and self.random.random() < 0.7 else f"f{self.random.randrange(6)}.nii"
        if name not in self.files or self.random.random() < 0.5:
            self.files[name] = self.voxels("image")
            write_nifti(self.folder / name, self.files[name])
        voxels = self.files[name].tobytes()
        report = ingest(self.folder / name, self.store.url, key=key, kind="image", force=force, workers=1)
        if old and old.from_file == voxels and not force:
            self.scans[key], outcome = replace(old, file=name), "unchanged"
        elif old is None or force or (old.maker == "file" and old.file == name):
            self.scans[key] = Entry(voxels, "image", "file", None, name, voxels, (), old and old.tag)
            outcome = "replaced" if old else "added"
        else:
            outcome = "failed"
        self.done.add(("ingest", outcome))
        assert len(getattr(report, outcome)) == 1, report

    def write(self):
        if old := self.scans.get(key := self.random.choice(KEYS)):
            self.store.write(key, voxels := self.voxels(old.kind), like=key)
            self.scans[key] = replace(old, voxels=voxels.tobytes(), maker="person")
        elif like := self.image_beside(key):
            self.store.write(key, voxels := self.voxels("mask"), like=like, names={1: key})
            self.scans[key] = Entry(voxels.tobytes(), "mask", "person", like, names=(key,), tag=self.scans[like].tag)

    def predict(self):
        if like := self.image_beside(key := self.random.choice(KEYS)):
            voxels, free = self.voxels("mask"), key not in self.scans or self.scans[key].maker == "prediction"
            if self.attempt("predict", free, lambda: self.store.write(key, voxels, like=like, maker="prediction")):
                self.scans[key] = Entry(voxels.tobytes(), "mask", "prediction", like, tag=self.scans[like].tag)

    def tag(self):
        if self.scans:
            key, tag = self.random.choice(sorted(self.scans)), self.random.randrange(9)
            self.store.set_meta(key, tag=tag)
            self.scans[key] = replace(self.scans[key], tag=tag)

    def some_name(self, parts):
        return "/".join(self.random.choice(KEYS).split("/")[:parts])

    def rename(self):
        parts = self.random.choice([1, 2, 3, 3, 3, 3])
        name, new_name = self.some_name(parts), self.some_name(parts)
        moves = {key: new_name + key[len(name) :] for key in self.scans if under(name, key)}
        if self.attempt(
            "rename", moves and not self.scans.keys() & moves.values(), lambda: self.store.rename(name, new_name)
        ):
            self.move(moves)

    def remove(self):
        name, force = self.some_name(self.random.choice([2, 3, 3, 3, 3])), self.random.random() < 0.5
        gone = dict.fromkeys(key for key in self.scans if under(name, key))
        needed = name.count("/") < 2 or any(
            entry.mask_of in gone and key not in gone for key, entry in self.scans.items()
        )
        if self.attempt("remove", gone and (force or not needed), lambda: self.store.remove(name, force=force)):
            self.move(gone)

    def move(self, moves):
        scans, self.scans = self.scans, {}
        for key, entry in scans.items():
            if key := moves.get(key, key):
                image = moves.get(entry.mask_of, entry.mask_of)
                self.scans[key] = replace(entry, mask_of=image if image and image[0] == key[0] else None)

    def coarsen(self):
        spacing = self.random.choice([2, 2, None])
        assert volgrid.open(self.store.url).coarsen(spacing) == (sorted(self.scans) if spacing else [])

    def repair(self):
        checkup = check(store := volgrid.open(self.store.url), repair=True, grace_hours=0)
        assert (checkup.scans, checkup.problems, checkup.warnings) == (len(self.scans), [], [])
        used = {f"{key}/{voxels.layout.path}" for key, scan in store.items() for voxels in scan._record.arrays}
        assert self.arrays() == used

    def arrays(self):
        files = (f"{subject}/{name}" for subject in "ab" for name in self.storage.files(subject))
        return {found[0] for name in files if (found := re.match(r".*/[0-9a-f]{16}(?=/)", name))}

    def compare(self):
        store = volgrid.open(self.store.url)
        assert list(store) == sorted(self.scans)
        for key, entry in self.scans.items():
            scan = store[key]
            seen = (
                scan[...].tobytes(),
                scan.kind,
                scan.maker,
                scan.mask_of,
                tuple(scan.names.values()),
                scan.meta.get("tag"),
            )
            assert seen == (entry.voxels, entry.kind, entry.maker, entry.mask_of, entry.names, entry.tag), key
            assert scan.grid == GRID and scan.mask_of in (None, *self.scans)
            if coarse := scan._record.coarse:
                assert coarse.stats.max <= scan.stats.max and coarse.stats.mean == pytest.approx(scan.stats.mean, abs=1)
        subjects = {key.partition("/")[0] for key in self.scans}
        packed = catalog.settled_records(self.storage, subjects)
        assert packed.keys() >= {*self.scans, *subjects}
        assert all(record == self.storage.get(f"{name}/zarr.json") for name, record in packed.items())
        assert {array.rpartition("/")[0] for array in self.arrays()} == set(self.scans)
