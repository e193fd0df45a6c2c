from types import SimpleNamespace

import numpy as np
import pytest

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.metrics.change import lesion_changes

GRID = Grid.unoriented((1, 1, 34), (3, 1, 0.5))


def row(text):
    return np.array([[[int(cell) for cell in text.replace(".", "0")]]])


BEFORE = row("11..11111...11...1111..11.11..1...")
AFTER = row("....111111..1111..1....11111..2..1")


def test_each_lesion_gets_its_status_and_volumes():
    changes = lesion_changes(BEFORE, AFTER, GRID)
    assert [(c.status, c.label, c.before, c.after) for c in changes] == [
        ("resolved", 1, (0,), ()),
        ("stable", 1, (1,), (0,)),
        ("grown", 1, (2,), (1,)),
        ("shrunk", 1, (3,), (2,)),
        ("grown", 1, (4, 5), (3,)),
        ("resolved", 1, (6,), ()),
        ("new", 2, (), (4,)),
        ("new", 1, (), (5,)),
    ]
    assert (changes[4].before_mm3, changes[4].after_mm3) == pytest.approx((6, 7.5))
    assert changes[2].corners == (12, 0, 0, 16, 1, 1)
    assert lesion_changes(BEFORE, AFTER, GRID, tolerance=0.1)[1].status == "grown"


def test_visits_without_lesions():
    assert lesion_changes(BEFORE * 0, AFTER * 0, GRID) == []
    assert {change.status for change in lesion_changes(BEFORE * 0, AFTER, GRID)} == {"new"}


def test_masks_must_share_a_known_grid():
    shifted = Grid(GRID.shape, GRID.affine + np.eye(4, k=3) * 0.25, oriented=False)
    with pytest.raises(InputError, match=r"0\.25 mm apart.*--register"):
        lesion_changes(SimpleNamespace(grid=GRID), SimpleNamespace(grid=shifted))
    with pytest.raises(InputError, match="need the masks' grid"):
        lesion_changes(BEFORE, AFTER)
    with pytest.raises(InputError, match="not both on the grid"):
        lesion_changes(BEFORE, AFTER[..., 1:], GRID)
