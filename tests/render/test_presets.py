import numpy as np
import pytest

from volgrid.answers import DIALECTS
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.render import PRESETS, frames, preset

GRID = Grid.unoriented((200, 4, 5))


def test_every_model_family_has_a_preset_of_its_dialects_name():
    assert set(DIALECTS) - set(PRESETS) == {"tags", "sft-json", "pixels"}
    for name in set(DIALECTS) & set(PRESETS):
        width, height = preset(name, GRID).size
        assert width == height >= 336


@pytest.mark.parametrize(
    ("name", "kept", "changed"),
    [
        ("qwen2.5-vl", (308, 252), (320, 256)),
        ("qwen2-vl", (56, 56), (28, 28)),
        ("qwen3-vl", (320, 256), (308, 252)),
        ("qwen3-vl", (256, 256), (224, 224)),
        ("paligemma", (224, 224), (448, 224)),
        ("medgemma", (896, 896), (448, 448)),
    ],
)
def test_a_size_that_the_processor_would_change_is_refused(name, kept, changed):
    assert preset(name, GRID, size=kept).size == kept
    with pytest.raises(InputError, match="would resize"):
        preset(name, GRID, size=changed)


def test_medgemma_takes_85_slices_and_three_ct_windows():
    view = preset("medgemma-ct", GRID)
    assert (len(view), view.slices[:2], view.slices[-1]) == (85, (2, 5), 199)
    shown = frames(np.full(GRID.shape, 60, np.int16), view.replace(slices=[0]))
    assert shown[0, 448, 448].tolist() == [round(255 * share) for share in (1084 / 2048, 195 / 350, 60 / 80)]
