"""`track` on all cores, over the fastMRI+ boxes repeated to 2.4 million; and how many real lesions it recovers."""

import numpy as np
import pytest

import volgrid
from tests.metrics.test_masks import recovered
from volgrid.formats.annotations import read_findings
from volgrid.geometry import Boxes

COPIES = 100


@pytest.fixture(scope="module")
def drawn(shared_data):
    boxes = Boxes.concatenate(
        [read_findings(shared_data / f"fastmri-plus/{part}.csv")[0].boxes for part in ("brain", "knee")]
    )
    return boxes.replace(corners=boxes.corners[:, [0, 1, 3, 4]], frame=boxes.corners[:, 5])


@pytest.mark.parametrize("ids", ["numbers", "text"])
@pytest.mark.headline
def test_track_speed(drawn, ids, race, record):
    (names, item), label = np.unique(drawn.item, return_inverse=True), np.unique(drawn.label, return_inverse=True)[1]
    item = (np.arange(COPIES)[:, None] * len(names) + item).ravel()
    if ids == "text":
        item, label = (
            np.array([f"{name}-{copy}" for copy in range(COPIES) for name in names], object)[item],
            drawn.label,
        )
    boxes = Boxes(np.tile(drawn.corners, (COPIES, 1)), item, np.tile(drawn.frame, COPIES), np.tile(label, COPIES))
    assert volgrid.track(boxes).max() + 1 == COPIES * (volgrid.track(drawn).max() + 1)
    seconds = race(lambda: volgrid.track(boxes), {})
    rate = len(boxes) / seconds["volgrid"] / 1e6
    record(f"track, items and labels as {ids}", rate, at_least=5, unit=" M boxes/s", detail=seconds)


@pytest.mark.parametrize(("name", "target"), [("ms-longitudinal/gt", 95), ("ct-organs/labels", None)])
@pytest.mark.headline
def test_track_recovery(shared_data, name, target, benchmark, record):
    exact, total = benchmark.pedantic(recovered, (shared_data / f"scans/{name}.nii.gz",), rounds=1)
    record(f"track recovers {name}", 100 * exact / total, at_least=target, unit="%", detail=f"{exact} of {total}")
