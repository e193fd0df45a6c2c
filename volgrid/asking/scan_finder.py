"""Finding the scan that an item is about."""

from functools import cached_property

import volgrid
from volgrid.formats.tables import column_name
from volgrid.geometry import View
from volgrid.store import StoreLike


class ScanFinder:
    """Finds a scan by its key, by the name of the fastMRI file that it came from, or by a subject with one image."""

    def __init__(self, store: StoreLike) -> None:
        self.store = volgrid.open(store)

    def key(self, name: str) -> str | None:
        from volgrid.ingest.layouts.plain import fastmri_key

        if name.count("/") == 2:
            return name if name in self.store else None
        key = fastmri_key(name)
        if key in self.store:
            return key
        images = [key for key in self._by_subject.get(name, []) if self.store[key].kind == "image"]
        return images[0] if len(images) == 1 else None

    def view(self, key: str, preset: str | None = None) -> View:
        """What `volgrid render` shows, by default or under a preset. Without an orientation a pixel is a voxel."""
        from volgrid import render

        grid = self.store[key].grid
        if preset:
            return render.preset(preset, grid)
        return View.of(grid) if grid.oriented else View.stored(grid)

    def field(self, name: str, field: str) -> str | None:
        """One of `fields`, for the scan that `name` finds, or for a subject whose scans agree on it."""
        key = self.key(name)
        keys = [key] if key else self._by_subject.get(name, [])
        values = {self._metadata[key].get(field) for key in keys} - {None}
        return str(values.pop()) if len(values) == 1 else None

    @cached_property
    def fields(self) -> list[str]:
        """The names in the scans' metadata, spelled as columns."""
        return sorted({name for values in self._metadata.values() for name in values})

    @cached_property
    def _metadata(self) -> dict[str, dict[str, object]]:
        return {key: {column_name(name): one for name, one in self.store[key].meta.items()} for key in self.store}

    @cached_property
    def _by_subject(self) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for key in self.store:
            keys.setdefault(key.partition("/")[0], []).append(key)
        return keys

    @cached_property
    def by_session(self) -> dict[str, list[str]]:
        """The keys of each session name, whoever the subject is."""
        keys: dict[str, list[str]] = {}
        for key in self.store:
            keys.setdefault(key.split("/")[1], []).append(key)
        return keys
