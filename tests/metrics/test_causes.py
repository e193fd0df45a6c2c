import numpy as np
import pytest

from volgrid.metrics.boxes.causes import _one_to_one


@pytest.mark.parametrize("count", [0, 1, 10, 60, 400])
def test_each_box_explains_one_other_in_order_of_rank(count):
    rows, columns = np.random.default_rng(count).integers(0, 20, (2, count))
    taken = []
    for at in range(count):
        if rows[at] not in rows[taken] and columns[at] not in columns[taken]:
            taken.append(at)
    assert sorted(_one_to_one(rows, columns)) == taken
