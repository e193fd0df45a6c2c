import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_iou

from volgrid.answers import DIALECTS
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.rewards import GroundingReward

pytestmark = pytest.mark.torch

SIZE = (320, 256)
TRUTH = [{"x": 80, "y": 32, "width": 80, "height": 160, "frame": frame, "label": "cyst"} for frame in (3, 4)]
EXACT = "Frame 3: <bbx>[80, 32, 80, 160]</bbx> cyst\nFrame 4: <bbx>[80, 32, 80, 160]</bbx> cyst"
HONEST = "Frame 3: <bbx>[95, 50, 80, 160]</bbx>\nFrame 4: <bbx>[70, 20, 70, 150]</bbx>"


def reward(completion, truth=TRUTH, dialect="tags", **options):
    (value,) = GroundingReward(dialect, SIZE, **options)(completions=[completion], boxes=[truth])
    assert type(value) is float
    return value


@given(st.integers(0, 2**32))
def test_the_reward_is_v_f1_by_scipy_and_torchvision(seed):
    rng, texts, truths, want = np.random.default_rng(seed), [], [], []
    for _ in range(4):
        truth, said = (rng.integers(1, (40, 40, 60, 60, 3), (rng.integers(0, 5), 5)) for _ in range(2))
        truths.append([dict(zip(("x", "y", "width", "height", "frame"), row, strict=True)) for row in truth])
        texts.append("\n".join(f"Frame {row[4]}: <bbx>{row[:4]}</bbx>" for row in said.tolist()) or "No findings.")
        corners = (
            torch.tensor(np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])).double() for rows in (truth, said)
        )
        table = box_iou(*corners).numpy() * (truth[:, 4:] == said[:, 4])
        count = len(truth) + len(said)
        want.append(2 * table[linear_sum_assignment(table, maximize=True)].sum() / count if count else 1)
    np.testing.assert_allclose(GroundingReward(size=SIZE)(texts, truths), want, atol=1e-12)


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_earns_nearly_all_for_its_own_writing(name):
    boxes = Boxes([[80, 32, 160, 192]] * 2, frame=[3, 4], label="cyst")
    assert reward(DIALECTS[name].write(boxes, SIZE), dialect=name) > 0.97
    assert reward(DIALECTS[name].write(boxes[:0], SIZE), [], name) == 1


def test_padding_an_answer_lowers_it():
    flood = "".join(
        f"\nFrame {frame}: <bbx>[{x}, 30, 80, 160]</bbx>" for frame in range(1, 9) for x in range(0, 200, 20)
    )
    for padding in (
        flood,
        f"\n{HONEST}",
        "\nFrame 3: <bbx>[0, 0, 0, 0]</bbx>",
        "\nFrame 3: <bbx>[900, 900, 5, 5]</bbx>",
    ):
        assert reward(HONEST + padding) < reward(HONEST) < reward(EXACT) == 1
    assert reward(EXACT * 6000) == 0


@pytest.mark.parametrize(
    "cheap",
    [
        "Frames 3-4: <bbx>[0, 0, 320, 256]</bbx>",
        "Frames 1-30: <bbx>[80, 32, 80, 160]</bbx>",
        "<bbx>[80, 32, 80, 160]</bbx> <bbx>[80, 32, 80, 160]</bbx>",
        "No findings.",
        f"<think>{EXACT}</think>",
    ],
)
def test_cheap_answers_score_below_an_honest_one(cheap):
    assert reward(cheap) < reward(HONEST) / 2


def test_a_healthy_scan_rewards_only_saying_so():
    for text in ("No findings.", "nothing", "[]", "The scan is normal.", "<think>Hm.</think> No lesion is seen."):
        assert reward(text, []) == 1
    for text in (
        "",
        " ",
        None,
        "asdf",
        "I cannot help.",
        "<think>No findings",
        "[ERROR: 500]",
        f"No findings. {EXACT}",
    ):
        assert reward(text, []) == 0


def test_cut_off_unreadable_labels_and_single_images():
    assert reward(EXACT[:-20]) == pytest.approx(2 / 3)
    assert reward(f"{EXACT}\nFrame 5: <bbx>[nan, 1, 2, 3]</bbx>") == 0
    assert reward(EXACT.replace("cyst", "tear", 1), by_label=True) == 0.5
    assert reward(HONEST, by_label=True) == 0
    assert reward("Frame 1: <bbx>[80, 32, 80, 160]</bbx>", [TRUTH[0] | {"frame": None}]) == 1


PIECES = [
    "<bbx>[",
    "]</bbx>",
    "1e999",
    "-4",
    "7",
    ", ",
    "Frame ",
    "9" * 30,
    '{"bbox_2d": [',
    "]}",
    "<think>",
    "\ud800",
    "-",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)
ANYTHING = st.recursive(
    TEXTS | st.none() | st.floats() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content", "text"]), inner),
    max_leaves=6,
)


@given(st.lists(ANYTHING | TEXTS, max_size=6), st.sampled_from(list(DIALECTS)), st.booleans())
def test_no_completion_raises(completions, dialect, by_label):
    values = GroundingReward(dialect, SIZE, by_label=by_label)(completions, [TRUTH] * len(completions))
    assert len(values) == len(completions) and all(0 <= value <= 1 for value in values)


def test_the_three_trainers_calls():
    function = pickle.loads(pickle.dumps(GroundingReward("qwen3-vl", SIZE)))  # noqa: S301
    text, box = '[{"bbox_2d": [250, 125, 500, 750]}]', {"x": 80, "y": 32, "width": 80, "height": 160}
    chat = [{"role": "assistant", "content": [{"type": "text", "text": text}]}, {"role": "tool", "content": "[]"}]
    columns = {
        "boxes": [[box], {name: [value] for name, value in box.items()}, [box]],
        "size": [None, SIZE, (320, 128)],
    }
    trl = function(prompts=[""] * 3, completions=[text, chat, text], completion_ids=[], trainer_state=None, **columns)
    assert trl == [1, 1, pytest.approx(64 / 112)] and function.__name__ == "grounding_reward"
    assert function([text] * 3, messages=[], **columns) == trl
    for truth in (json.dumps([box]), np.array([box]), {"bboxes": [box]}):
        assert function.compute_score(data_source="scans", solution_str=text, ground_truth=truth, other=1) == 1
    assert function.compute_score("scans", text, [box], {"size": np.array([320, 128])}) == trl[2]


def test_a_faulty_dataset_is_refused_whatever_the_completion():
    for call, message in [
        (lambda: GroundingReward("qwen9000x"), "no dialect"),
        (lambda: GroundingReward(size=(0, 5)), "positive"),
        (lambda: GroundingReward("gemini")([""], [[]]), "size"),
        (lambda: GroundingReward()([""], bboxes=[[]]), "column `boxes`"),
        (lambda: GroundingReward()(["", ""], [[]]), "one of each"),
        (lambda: GroundingReward()(["", ""], [[], [[1, 2, 3, 4]]]), "Row 1"),
        (lambda: GroundingReward()([""], [[TRUTH[0] | {"width": -1}]]), "Row 0"),
        (lambda: GroundingReward()([""], [[TRUTH[0] | {"frame": 1.5}]]), "Row 0"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_it_needs_neither_torch_nor_polars_and_works_after_a_fork():
    script = f"""
import multiprocessing, sys
from volgrid.rewards import GroundingReward
reward, batch = GroundingReward(), ([{EXACT!r}] * 5000, [{TRUTH!r}] * 5000)  # enough to start the threads
assert reward(*batch) == [1] * 5000
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(reward, batch).get(60) == [1] * 5000
assert not {{"torch", "polars"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
