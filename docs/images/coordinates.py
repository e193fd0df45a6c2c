"""Draws coordinates.png from a synthetic scan: `python docs/images/coordinates.py`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from volgrid import Boxes, Grid, View
from volgrid.render import frames

ZOOM, MARGIN = 24, 56
GRID = Grid((3, 10, 10), [[0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
BOX = Boxes([[6, 2, 1, 8, 5, 2]])


def panel(voxels: np.ndarray, view: View, title: str) -> Image.Image:
    """Slice 1 with each pixel enlarged, its edges numbered, and the box outlined."""
    side, font = 10 * ZOOM, ImageFont.load_default(13)
    image = Image.new("RGB", (side + 2 * MARGIN, side + 2 * MARGIN), "white")
    image.paste(Image.fromarray(frames(voxels, view)[1].repeat(ZOOM, 0).repeat(ZOOM, 1)), (MARGIN, MARGIN))
    pen, corners = ImageDraw.Draw(image), view.to_frames(BOX).corners[0]
    for edge in range(11):
        at = MARGIN + edge * ZOOM
        pen.line([at, MARGIN, at, MARGIN + side], "#555555")
        pen.line([MARGIN, at, MARGIN + side, at], "#555555")
        pen.text((at, MARGIN - 4), str(edge), "black", font, "mb")
        pen.text((MARGIN - 6, at), str(edge), "black", font, "rm")
    pen.rectangle((MARGIN + corners * ZOOM).tolist(), outline="#e69f00", width=3)
    assert view.sides is not None
    caption = f"x1 y1 x2 y2 = {' '.join(f'{edge:g}' for edge in corners)}\nleft edge: the patient's {view.sides.left}"
    pen.text((image.width / 2, 18), title, "black", font, "mm")
    pen.text((image.width / 2, image.height - MARGIN / 2), caption, "black", font, "mm", align="center")
    return image


def main() -> None:
    rows, columns = np.indices((10, 10)) - 4.5
    voxels = np.repeat([90 * (np.hypot(rows, columns) < 4.7)], 3, axis=0).astype(np.uint8)
    voxels[1, 2:5, 6:8] = 230
    stored = panel(voxels, View.stored(GRID, window=(0, 255)), "Slice 1, as stored")
    shown = panel(voxels, View.of(GRID, window=(0, 255)), "Frame 2, as shown")
    Image.fromarray(np.hstack([stored, shown])).save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
