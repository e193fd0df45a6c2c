"""Other people's files: scans, tables and JSON records. The public names are those that adding a scan format needs."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from volgrid.formats.scans.scan_format import ScanFile, ScanFormat
    from volgrid.formats.scans.volume import Volume

__all__ = ["ScanFile", "ScanFormat", "Volume"]

# They load on first use, so reading a table imports nothing of scans.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, submod_attrs={"scans.scan_format": ["ScanFile", "ScanFormat"], "scans.volume": ["Volume"]}
)
