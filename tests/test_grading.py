"""One grader: the reward, box tables and corrected SGMRI-VQA agree, and silence earns nothing."""

import json
import subprocess
import sys

import numpy as np
import polars as pl

import volgrid
from tests.scripted import by_id, write_lines
from volgrid.rewards import GroundingReward

SIZE = (100, 100)
SIDES = ("x", "y", "width", "height")
WORDS = ["", "No findings.", "I'm sorry, I can't help.", "[ERROR: 500]", "A cyst. The rest is normal.", "<think>so"]


def tags(boxes):
    return "\n".join(f"{f'Frame {frame}: ' * bool(frame)}<bbx>{list(box)}</bbx>" for frame, *box in boxes)


def drawn(rng):
    """Reference boxes that may overhang or be flat, and an answer of any status, with any odd box."""

    def boxes(framed, low, high, least):
        count = rng.integers(0, 4)
        columns = rng.integers(1, 3, (count, 1)) * framed, rng.choice([low, 10, 14, 20, high], (count, 2))
        return np.hstack([*columns, rng.choice([least, 15, 20, 33, 40], (count, 2))]).tolist()

    truth = [box for box in boxes(rng.random() < 0.5, -10, 80, 0) if min(box[1] + box[3], box[2] + box[4]) > 0]
    text = tags(truth[: rng.integers(4)] + boxes(rng.random() < 0.5, -30, 120, -5))
    endings = ["", "", "", "\n<bbx>[1, 2", "<bbx>[nan, 1, 2, 3]</bbx>", "\nFrames 1-20000: <bbx>[1, 2, 3, 4]</bbx>"]
    return truth, str(rng.choice(WORDS)) if rng.random() < 0.3 else text + rng.choice(endings)


def by_every_route(folder, cases):
    """The reward's values, and the runs of a box table and of corrected SGMRI-VQA."""
    references = [[dict(zip(("frame", *SIDES), box, strict=True)) for box in truth] for truth, _ in cases]
    texts = [text for _, text in cases]
    rows = [{"item_id": f"i{at}", **box} for at, boxes in enumerate(references) for box in boxes or [{}]]
    write_lines(folder / "truth.jsonl", [dict.fromkeys(SIDES) | row for row in rows])
    write_lines(folder / "answers.jsonl", [{"item_id": f"i{at}", "output": text} for at, text in enumerate(texts)])
    results = [
        {"sample_id": f"i{at}", "task": "localization", "bboxes": boxes, "model_output": text}
        for at, (boxes, text) in enumerate(zip(references, texts, strict=True))
    ]
    (folder / "inference.json").write_text(json.dumps({"model_key": "m", "results": results}))
    options = {"image_size": SIZE, "dialect": "tags"}
    return (
        GroundingReward("tags", SIZE)(texts, references),
        volgrid.score(folder / "answers.jsonl", folder / "table", truth=folder / "truth.jsonl", **options),
        volgrid.score(folder / "inference.json", folder / "sgmri", protocol="corrected", **options),
    )


def test_every_route_gives_the_same_v_f1(tmp_path):
    rng = np.random.default_rng(0)
    rewards, table, sgmri = by_every_route(tmp_path, [drawn(rng) for _ in range(1500)])
    assert rewards == table.items["v_f1"].to_list() == sgmri.items["v_f1"].to_list()
    assert table.items["status"].to_list() == sgmri.items["status"].to_list()
    assert (min(table.summary["statuses"].values()) > 0, len(set(rewards)) > 20) == (True, True)
    assert table.items.filter(~pl.col("status").is_in(["read", "cut_off"]))["v_f1"].max() == 0


def test_worked_cases_by_every_route(tmp_path):
    overhanging, image = [0, 80, 10, 40, 20], [0, 1, 1, 5, 5]
    cases = [([overhanging], tags([overhanging])), ([image], tags([[4, *image[1:]]])), *(([], text) for text in WORDS)]
    rewards, *runs = by_every_route(tmp_path, cases)
    assert rewards == [1, 1, 0, 1, 0, 0, 0, 0]
    for run in runs:
        assert run.items["v_f1"].to_list() == run.items["f1@0.5"].to_list() == rewards
        assert run.items["status"][2:].to_list() == [
            "no_answer", "read", "refused", "request_failed", "unreadable", "cut_off",
        ]  # fmt: skip
    assert volgrid.score(tmp_path / "inference.json", tmp_path / "published").items["v_f1"][2:].to_list() == rewards[2:]


def test_a_table_of_predictions_scores_as_the_same_boxes_in_text(tmp_path):
    rng = np.random.default_rng(1)
    given = [drawn(rng)[0] for _ in range(300)]
    rewards, *_ = by_every_route(tmp_path, [(drawn(rng)[0], tags(boxes) or "None.") for boxes in given])
    rows = [[f"i{at}", *box] for at, boxes in enumerate(given) for box in boxes or [[None] * 5]]
    pl.DataFrame(rows, ["item_id", "frame", *SIDES], orient="row").write_csv(tmp_path / "boxes.csv")
    run = volgrid.score(tmp_path / "boxes.csv", tmp_path / "run", truth=tmp_path / "truth.jsonl", image_size=SIZE)
    assert run.items["v_f1"].to_list() == rewards


def test_what_the_server_reported_takes_the_credit_away(tmp_path):
    (tmp_path / "truth.csv").write_text("item_id,x1,y1,x2,y2\ncut,,,,\nfiltered,1,1,2,2\npart,1,1,2,2\n")
    (tmp_path / "a.csv").write_text(
        "item_id,output,finish_reason\ncut,No findings,length\n"
        'filtered,"[1,1,1,1]",content_filter\npart,"[1,1,1,1]",length'
    )
    run = volgrid.score(tmp_path / "a.csv", tmp_path / "run", truth=tmp_path / "truth.csv", dialect="tags")
    assert by_id(run, "v_f1") == {"cut": 0, "filtered": 0, "part": 1}


def test_scoring_compiles_nothing(shared_data, tmp_path):
    path = shared_data / "sgmri-vqa/sim-tags_inference.json.gz"
    code = f"import sys, volgrid; volgrid.score({str(path)!r}, {str(tmp_path)!r}); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
