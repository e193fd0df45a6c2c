"""The frames and volumes that training records name, as files."""

import hashlib
import json
from pathlib import Path

from volgrid.asking import Picture
from volgrid.geometry import View
from volgrid.outputs import replacing_files
from volgrid.render import frames
from volgrid.render.frame_files import write_volume
from volgrid.render.series import seen_through
from volgrid.store import Scan
from volgrid_kernels.threads import run_blocks


class RecordPictures:
    """Each slice is rendered once for each way of showing it, however many records use it."""

    def __init__(self, folder: Path, *, squared: bool, force: bool) -> None:
        self._folder = folder
        self._squared = squared
        self._force = force
        self.written = set[str]()

    def of(self, shown: Scan, view: View, series: Scan) -> list[str]:
        """The files of `series`, through a view of the scan `shown`. Their names count from the folder."""
        look = self._look(shown, view, series)
        if view.array:
            return [self._volume(shown, view, series, f"volumes/{series.key}/{look}")]
        names = {index: f"frames/{series.key}/{look}_slice_{index + 1:03}.png" for index in view.slices}
        new = {index: name for index, name in names.items() if name not in self.written}
        if new:
            source, own_view = seen_through(view.replace(slices=list(new)), shown, series)
            pictures = [Picture(pixels) for pixels in frames(source, own_view)]
            self._write(pictures, [self._folder / name for name in new.values()])
            self.written.update(new.values())
        return list(names.values())

    def _look(self, shown: Scan, view: View, series: Scan) -> str:
        """A name for all that decides a slice's picture."""
        how = view.to_dict() | {"slices": None}
        if self._squared:
            how["squared"] = True
        if series.key != shown.key:
            how["through"] = shown.key
        return hashlib.blake2b(json.dumps(how).encode(), digest_size=4).hexdigest()

    def _write(self, pictures: list[Picture], paths: list[Path]) -> None:
        if self._squared:
            pictures = [picture.squared() for picture in pictures]
        with replacing_files(paths[0].parent, "sft", force=self._force) as draft:
            drafts = [draft.file(path.name) for path in paths]

            def write(start: int, stop: int) -> None:
                for at in range(start, stop):
                    drafts[at].write_bytes(pictures[at].png())

            run_blocks(write, len(drafts))

    def _volume(self, shown: Scan, view: View, series: Scan, folder: str) -> str:
        name = f"{folder}/volume.npy"
        if name not in self.written:
            write_volume(*seen_through(view, shown, series), self._folder / folder, force=self._force)
            self.written.add(name)
        return name
