"""Frames as PNG and GIF files, and arrays as NumPy files, with the view that made them."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.outputs import replacing_files
from volgrid.render import arrays
from volgrid.render.pictures import frames
from volgrid_kernels.arrays import to_numpy
from volgrid_kernels.threads import run_blocks

_VIEW_FILE = "view.json"
_GIF_MS_PER_FRAME = 120
_PNG_LEVEL = 3  # scans are noisy, so harder compression saves little


def png(frame: NDArray[np.uint8]) -> bytes:
    """One grey or RGB frame as the bytes of a PNG file."""
    from PIL import Image

    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (3,)):
        raise InputError(f"A frame is uint8 (height, width) or (height, width, 3), not {frame.dtype} {frame.shape}.")
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "PNG", compress_level=_PNG_LEVEL)
    return buffer.getvalue()


def write(
    scan: Any,
    view: View,
    out: str | Path,
    *,
    stem: str = "frame",
    boxes: Boxes | None = None,
    gif: bool = False,
    device: Any = None,
    volume: int = 0,
    mask: Any = None,
    predicted: Any = None,
    force: bool = False,
) -> list[Path]:
    """Writes `<stem>_001.png` onward, `view.json` and, if asked, `<stem>.gif`. Lists the PNGs in frame order.

    An earlier render with this stem is replaced whole, so that no old frame lies beside a new view. If somebody
    has made or changed one of those files, nothing is written without `force`.
    """
    if Path(stem).name != stem:
        raise InputError(f"The stem {stem!r} is not a plain file name. Put folders in `out`.")
    pictures = frames(scan, view, boxes=boxes, device=device, volume=volume, mask=mask, predicted=predicted)
    folder = Path(out)
    digits = max(len(str(len(view))), 3)
    names = [f"{stem}_{frame:0{digits}}.png" for frame in range(1, len(view) + 1)]
    with replacing_files(folder, "render", force=force) as draft:
        for name in _earlier_frames(folder, stem):
            draft.remove(name)
        _write_view(view, draft.file(_VIEW_FILE))
        _write_pngs(pictures, [draft.file(name) for name in names])
        if gif:
            _write_gif(pictures, draft.file(f"{stem}.gif"))
    return [folder / name for name in names]


def _write_view(view: View, path: Path) -> None:
    path.write_text(json.dumps(view.to_dict()) + "\n")


def _write_pngs(pictures: NDArray[np.uint8], paths: list[Path]) -> None:
    def write_block(start: int, stop: int) -> None:
        for at in range(start, stop):
            paths[at].write_bytes(png(pictures[at]))

    run_blocks(write_block, len(paths))


def _write_gif(pictures: NDArray[np.uint8], path: Path) -> None:
    from PIL import Image

    first, *rest = map(Image.fromarray, pictures)
    first.save(path, save_all=True, append_images=rest, duration=_GIF_MS_PER_FRAME, loop=0)


def _earlier_frames(folder: Path, stem: str) -> list[str]:
    """Pictures with no view beside them are not from a render."""
    if not (folder / _VIEW_FILE).exists():
        return []
    earlier = re.compile(rf"{re.escape(stem)}(_\d{{3,}}\.png|\.gif)")
    return sorted(path.name for path in folder.iterdir() if earlier.fullmatch(path.name))


def write_volume(
    scan: Any, view: View, out: Path, *, device: Any = "cpu", volume: int = 0, force: bool = False
) -> None:
    """Writes the array of a volume preset's view as `volume.npy`, and `view.json`."""
    torch_device = None if str(device) == "cpu" else device  # None works without torch
    array = to_numpy(arrays.volume(scan, view, device=torch_device, volume=volume))
    with replacing_files(out, "render", force=force) as draft:
        draft.remove(_VIEW_FILE)  # so that a kill leaves no new volume beside an old view
        np.save(draft.file("volume.npy"), np.ascontiguousarray(array))
        _write_view(view, draft.file(_VIEW_FILE))
