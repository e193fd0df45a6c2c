"""An nnU-Net raw dataset in a store, and its cases on the grids that the plans give them."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
from filelock import FileLock
from msgspec import Struct

from volgrid.data.cases import Case, CaseLesions, CaseVolume
from volgrid.data.normalise import Levels, levels_of
from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.warp import moved
from volgrid.ingest import ingest
from volgrid.ingest.plan import key_part
from volgrid.predict.nnunet.plan import Plan
from volgrid.predict.nnunet.preprocessing import Stored, nonzero_box, normalising
from volgrid.store import Scan, Store, open
from volgrid.store.fast_reads import StoredArray
from volgrid.store.fields import Matrix, PlainGrid
from volgrid.store.listing import component_rows
from volgrid.store.nifti_arrays import NiftiHeader

_MASK, _ANNOTATED_POINTS = "nnunet-labels", 500


class _Survey(Struct):
    """What reading a whole case once tells. `annotated` has native voxels that are not ignored, if any label is."""

    box: list[tuple[int, int]]
    levels: list[Levels]
    annotated: Matrix


class PlannedCase(Struct, array_like=True):
    case: Case
    annotated: Matrix


class RawCohort:
    """`files` has each case's "images" and "label". They are stored under `folder`, which all folds and ranks share."""

    def __init__(self, files: Mapping[str, Any], plan: Plan, folder: Path) -> None:
        self.files, self._plan, self._folder = files, plan, folder
        folder.mkdir(exist_ok=True)
        with FileLock(folder / "lock"):
            self.store = self._ingested()

    def scans(self, case: str) -> list[Scan]:
        return [self.store[f"{key_part(case)}/1/{name}"] for name in self._plan.recipe.sequences]

    def cases(self, names: Sequence[str]) -> list[PlannedCase]:
        path = self._folder / "surveys.msgpack"
        with FileLock(self._folder / "lock"):
            known = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, _Survey]) if path.exists() else {}
            count, cases = len(known), [self._case(name, known) for name in names]
            if len(known) > count:
                with written_whole(path) as file:
                    file.write(msgspec.msgpack.encode(known))
        return cases

    def _ingested(self) -> Store:
        with (manifest := self._folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["subject", "session", "sequence", "path", "kind"])
            for case, paths in self.files.items():
                images = zip(self._plan.recipe.sequences, paths["images"], strict=True)
                rows = [*((name, path, "image") for name, path in images), (_MASK, paths["label"], "mask")]
                table.writerows((key_part(case), 1, name, Path(path).absolute(), kind) for name, path, kind in rows)
        if failed := ingest(manifest, self._folder / "store").failed:
            raise InputError("\n".join(["Some of the raw dataset could not be stored.", *failed[:10]]))
        return open(self._folder / "store")

    def _case(self, name: str, known: dict[str, _Survey]) -> PlannedCase:
        """As in nnU-Net, all of a case's arrays lie on the same voxels, whatever their headers say."""
        scans, mask = self.scans(name), self.store[f"{key_part(name)}/1/{_MASK}"]
        if odd := [scan for scan in (*scans, mask) if scan.shape != scans[0].grid.shape]:
            raise InputError(f"{odd[0].key} has the shape {odd[0].shape}, and nnU-Net needs {scans[0].grid.shape}.")
        ignore = self._plan.recipe.labels.ignore
        identity = repr(([StoredArray.of(scan).name for scan in (*scans, mask)], self._plan.channels, ignore))
        survey = known[identity] = known.get(identity) or self._surveyed(scans, mask)
        frame = self._plan.frame(NiftiHeader.of(scans[0]), survey.box)
        matrix = frame.to_native.round(12).tolist()
        images = zip(scans, survey.levels, strict=True)
        labels = CaseVolume(mask.key, StoredArray.of(mask), 0, levels_of(mask, "labels"), matrix)
        case = Case(
            key=str(name),  # nnU-Net gives NumPy strings
            date=None,
            grid=PlainGrid.of(Grid.unoriented(cast(Any, frame.shape))),
            images=[CaseVolume(scan.key, StoredArray.of(scan), 0, levels, matrix) for scan, levels in images],
            present=[True] * len(scans),
            mask=labels,
            drawn=[],
            on_slices=False,
            outlined=[],
            reviewed=True,
            lesions=CaseLesions([row for row in component_rows(mask).tolist() if row[6] != ignore], labels),
            fields={},
            fault=None,
        )
        return PlannedCase(case, moved(labels.to_grid, np.reshape(survey.annotated, (-1, 3))).tolist())

    def _surveyed(self, scans: list[Scan], mask: Scan) -> _Survey:
        channels = [Stored(scan.key, scan.stored[...], scan.slope, scan.intercept) for scan in scans]
        box, annotated = nonzero_box(channels), []
        if (ignore := self._plan.recipe.labels.ignore) is not None and len(kept := np.flatnonzero(mask[...] != ignore)):
            drawn = np.random.default_rng(0).choice(kept, _ANNOTATED_POINTS)
            annotated = np.transpose(np.unravel_index(drawn, mask.shape)).tolist()
        return _Survey(
            box, normalising(self._plan, self._plan.frame(NiftiHeader.of(scans[0]), box), channels)[0], annotated
        )
