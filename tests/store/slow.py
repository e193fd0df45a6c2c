"""Makes a folder behave as slow storage does, and logs what is read from it."""

import threading

from volgrid.store.arrays import downloads
from volgrid.store.storage import costs, local


class SlowFolder:
    """`reads` has (name, start, length) for each range, `gets` each whole file, and `listings` each folder."""

    def __init__(self, patch, gap_bytes=4096, read_bytes=1 << 16):
        self.reads, self.gets, self.listings, self.threads = [], [], [], set()
        ranges, get, folders = local.LocalStorage.ranges, local.LocalStorage.get, local.LocalStorage.folders

        def logged_ranges(storage, name):
            file = ranges(storage, name)
            read = file.read

            def logged_read(start, length):
                self.reads.append((name, start, length))
                self.threads.add(threading.current_thread())
                return read(start, length)

            file.read = logged_read
            return file

        patch.setattr(local.LocalStorage, "costs", costs.ReadCosts(gap_bytes, read_bytes, 4))
        patch.setattr(local.LocalStorage, "ranges", logged_ranges)
        patch.setattr(local.LocalStorage, "get", lambda own, name: self.gets.append(name) or get(own, name))
        patch.setattr(local.LocalStorage, "folders", lambda own, name: self.listings.append(name) or folders(own, name))
        self.forget()

    def clear(self):
        for log in (self.reads, self.gets, self.listings, self.threads):
            log.clear()

    def forget(self):
        """As in a new process."""
        downloads._slow_shards.cache_clear()
        self.clear()

    @property
    def scan_requests(self):
        """Whole files and listings that are not the catalog's."""
        return [name for name in self.gets + self.listings if name != "zarr.json" and not name.startswith("_volgrid")]
