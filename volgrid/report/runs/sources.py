"""Where the pictures of a run's items come from."""

from pathlib import Path

from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.render.slabs import SlabCache
from volgrid.store import StoreLike

_CACHE_BYTES = 256 << 20


class Sources:
    """The store and the folder of images that the user named, if any."""

    def __init__(self, store: StoreLike | None, images: Path | str | None) -> None:
        self.finder = None if store is None else ScanFinder(store)
        self.slabs = SlabCache(_CACHE_BYTES)
        self.images = None if images is None else Path(images)
        if self.images and not self.images.is_dir():
            raise InputError(f"{self.images} is not a folder. Give --images the folder that holds the images.")

    @property
    def store_url(self) -> str | None:
        return None if self.finder is None else self.finder.store.url
