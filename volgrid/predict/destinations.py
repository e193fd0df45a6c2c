"""Where the results of one `predict` go, and the writer that puts a kind of model's there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.ingest.options import Location
from volgrid.outputs import KeptFileError
from volgrid.predict.boxes.writers import BoxSetWriter, TableWriter, join_tables
from volgrid.predict.cases import CaseTask
from volgrid.predict.folder_writer import COMMAND, FolderWriter, own_stamp
from volgrid.predict.model import Model
from volgrid.predict.predictor import RunOptions, Writer
from volgrid.predict.sources import Source, store_at, store_of
from volgrid.predict.store_writer import StoreWriter
from volgrid.store import Store
from volgrid.temporary import temporary_folder


@dataclass(frozen=True)
class Destination:
    """`place` is a store or a folder. With a `table`, that folder is temporary, and its files are joined into that."""

    place: Store | Path
    name: str
    seg: bool
    table: Path | None = None
    force: bool = False

    def writer(self, model: Model, options: RunOptions) -> Writer:
        if model.gives_boxes:
            if options.probabilities or options.largest or self.seg:
                raise InputError(
                    "probabilities, largest and seg are for masks, and this model gives boxes. Leave them out."
                )
            if isinstance(self.place, Store):
                return BoxSetWriter(self.place, self.name, options.thresholds, model.training_scans)
            return TableWriter(self.place, ".csv", self.force, options.thresholds)
        if isinstance(self.place, Store):
            return StoreWriter(self.place, self.name, options.probabilities, model.training_scans)
        if self.seg:
            return FolderWriter(self.place, ".dcm", self.force, options.probabilities)
        takes_pictures = model.results is not None and model.results.plan.takes_pictures
        return FolderWriter(self.place, ".png" if takes_pictures else ".nii.gz", self.force, options.probabilities)

    def finish(self, writer: Writer, tasks: Sequence[CaseTask]) -> None:
        if self.table:
            join_tables([Path(writer.place_of(task)) for task in tasks], self.table, force=self.force)

    def places(self, writer: Writer, tasks: Sequence[CaseTask]) -> list[str | Path]:
        return [self.table] if self.table else [writer.place_of(task) for task in tasks]


def names_a_table(out: Store | Location | None) -> bool:
    return out is not None and not isinstance(out, Store) and Path(out).suffix.lower() == ".csv"


@contextmanager
def destination(
    source: Source, out: Store | Location | None, name: str, *, seg: bool, is_shared: bool, force: bool
) -> Iterator[Destination]:
    """A run `is_shared` if other processes take some of its cases."""
    own = store = store_of(source)
    if out is not None:
        store = out if isinstance(out, Store) else store_at(out)
    if seg and (own is not None or store is not None):
        raise InputError(
            "A DICOM SEG is made from DICOM files, into a folder. For a store's masks, use volgrid export."
        )
    if store is not None:
        if own is not None and own.url != store.url:
            raise InputError(f"A result is stored beside its scan, so those of {own.url} cannot go to {store.url}.")
        yield Destination(store, name, seg)
        return
    if out is None or isinstance(out, Store):
        raise InputError("These are files, and not a store. Say where their results go, with out= and a folder.")
    path = Path(out).expanduser().absolute()
    if names_a_table(path):
        if is_shared:
            raise InputError(f"Several processes cannot write {path} together. Give a folder, for a table a case.")
        if path.exists() and not (force or own_stamp(path)):  # a refusal at the end would lose every case's boxes
            raise KeptFileError(path, COMMAND)
        with temporary_folder() as folder:
            yield Destination(folder, name, seg, path, force)
    elif not path.is_dir() and (split_name(path)[1] or path.suffix == ".dcm"):
        raise InputError(f"{path} is named as a file. Give a folder, in which each case gets a file of its own name.")
    else:
        yield Destination(path, name, seg, force=force)
