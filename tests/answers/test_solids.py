import numpy as np
import pytest

from volgrid import Boxes, Dialect, InputError, parse_boxes
from volgrid.answers import VOLUME_DIALECTS
from volgrid.answers.inference import infer_dialect

SIZE = (256, 256, 32)
M3D = "<bx_start>[0.125, 0.25, 0.25, 0.469, 0.496, 0.746]<bx_end>"
JSON = '[{"bbox_3d": [64, 64, 4, 192, 128, 16], "label": "cyst"}]'
BOX = [64, 64, 4, 192, 128, 16]


def test_m3d_names_the_first_and_the_last_voxel_with_slices_first():
    assert Dialect.named("M3D-LaMed-Phi-3-4B").write(Boxes([BOX]), SIZE) == M3D
    for text in (M3D, f"The liver is at {M3D}.", "Coordinates are [0.125, 0.25, 0.25, 0.469, 0.496, 0.746]."):
        assert parse_boxes(text, "m3d", size=SIZE).corners.tolist() == [BOX]


def test_plain_json_is_in_voxels():
    boxes = parse_boxes(f"```json\n{JSON}\n```", "json-3d")
    assert (boxes.corners.tolist(), boxes.label.tolist()) == ([BOX], ["cyst"])
    assert Dialect.named("json-3d").write(boxes) == JSON


@pytest.mark.parametrize("name", VOLUME_DIALECTS)
def test_whole_voxels_come_back_exactly_and_a_cut_answer_keeps_its_whole_boxes(name):
    dialect = VOLUME_DIALECTS[name]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        size = rng.integers(2, 513, 3)
        corners = (np.sort(rng.integers(0, size, (seed % 4, 2, 3)), axis=1) + np.array([[0], [1]])).reshape(-1, 6)
        labels = rng.choice(["cyst", "lésion (T2)", "loss/defect"], len(corners)).tolist()
        text = dialect.write(Boxes(corners, label=labels), size)
        back = dialect.read(text, size)
        assert (back.status, back.boxes.corners.tolist()) == ("read", corners.tolist())
        assert not labels or back.boxes.label.tolist() == labels
    for cut in range(len(text)):
        part = dialect.read(text[:cut], size).boxes
        assert part.corners.tolist() == corners[: len(part)].tolist(), text[:cut]
        assert part.label is None or all(map(str.startswith, labels, part.label)), text[:cut]


@pytest.mark.parametrize(
    ("dialect", "text", "status", "count"),
    [
        ("json-3d", "No findings.", "read", 0),
        ("json-3d", M3D, "unreadable", 0),
        ("m3d", JSON, "unreadable", 0),
        ("json-3d", '[{"bbox_3d": [1, 2, 3, 4]}]', "unreadable", 0),
        ("json-3d", "It is on slices [1, 2, 3, 4, 5, 6].", "unreadable", 0),
        ("json-3d", JSON[:-1] + ', {"bbox', "cut_off", 1),
        ("m3d", M3D + M3D[:20], "cut_off", 1),
        ("m3d", f"<think>{M3D}</think>{M3D} Final answer: {M3D}", "read", 1),
        ("json-3d", '[{"bbox_3d": [1, 1, 1, 2, 2, 2], "label": "} [1, 1, 1, 3, 3, 3]"}]', "read", 1),
        ("m3d", "I cannot do that.", "refused", 0),
        ("m3d", M3D * 10_001, "over_limit", 0),
        ("json-3d", '{"' * 200_000, "unreadable", 0),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_every_answer_has_a_status(dialect, text, status, count):
    reading = VOLUME_DIALECTS[dialect].read(text, SIZE)
    assert (reading.status, len(reading.boxes)) == (status, count)


def test_odd_boxes_are_counted():
    reading = VOLUME_DIALECTS["json-3d"].read("[0,0,30,5,5,40] [0,0,9,5,5,8] [0,0,40,5,5,50]", SIZE)
    assert (reading.boxes.corners[0].tolist(), reading.clipped, reading.invalid) == ([0, 0, 30, 5, 5, 32], 1, 2)
    with pytest.raises(InputError, match="width, height, depth"):
        parse_boxes(M3D, "m3d", size=(256, 256))


def test_the_dialect_is_inferred_only_from_a_marker_or_the_name():
    bare = ["[0.1, 0.1, 0.1, 0.5, 0.5, 0.5]"]
    found = [infer_dialect(*given)[0].name for given in (([M3D], "x"), ([JSON], "x"), (bare, "M3D-LaMed"))]
    assert found == ["m3d", "json-3d", "m3d"]
    with pytest.raises(InputError, match="--dialect"):
        infer_dialect(bare, "x")
