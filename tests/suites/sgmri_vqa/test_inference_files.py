"""What the six shared files do not cover: odd items, hostile answers and bad files."""

import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import volgrid
from tests.scripted import write_lines

BOX = {"x": 10, "y": 20, "width": 30, "height": 40}
TAG = "<bbx>[10, 20, 30, 40]</bbx>"
PROTOCOLS = [{}, {"protocol": "corrected", "dialect": "tags"}]


def located(output, **more):
    record = {"dataset": "knee", "level": "image", "task": "localization", "qa_type": "open_ended", "gt_answer": ""}
    return record | {"bboxes": [BOX], "model_output": output} | more


def score(tmp_path, results, **options):
    numbered = [{"sample_id": f"k_qa_{at}"} | result for at, result in enumerate(results)]
    (tmp_path / "m.json").write_text(json.dumps({"model_key": "m", "results": numbered}))
    return volgrid.score(tmp_path / "m.json", tmp_path / "run", **options)


@pytest.mark.parametrize("options", PROTOCOLS)
def test_every_answer_is_accounted_for(tmp_path, options):
    outputs = {
        TAG: "read",
        None: "no_answer",
        "[ERROR: timeout]": "request_failed",
        "I cannot help with that.": "refused",
        "Somewhere.": "unreadable",
        "<bbx>[nan, 1, 2, 3]</bbx>": "unreadable",
        "<think>" + "hm": "cut_off",
        "<bbx>[1,2,3,4]</bbx>" * 10_001: "over_limit",
        TAG + " " * 2**20 + ".": "over_limit",
    }
    items = score(tmp_path, list(map(located, outputs)), **options).items
    assert items["status"].to_list() == list(outputs.values())
    assert items["v_score"].to_list() == [1] + [0] * 8


def test_slice_num_tags_in_the_reference_and_an_unknown_dataset(tmp_path):
    results = [
        located(f"Frame 4: {TAG}", level="volume", bboxes=[BOX | {"slice_num": 4}]),
        located(TAG, bboxes=[], gt_answer=f"Here {TAG}"),
        located('{"bbox_2d": [0, 0, 900, 900]}', dataset="hip", bboxes=[{"x": 0, "y": 0, "width": 900, "height": 900}]),
        located(TAG, bboxes=[]),
    ]
    assert score(tmp_path, results).items["v_score"].to_list() == [1, 1, 1, None]


def test_a_task_in_another_spelling_is_scored_and_an_unknown_one_counted(tmp_path):
    run = score(tmp_path, [located(TAG, task=task) for task in (" Localisation.", "LOCALIZATION", "segmentation")])
    assert (run.items["v_score"].to_list(), run.summary["counts"]["items_of_an_unknown_task"]) == ([1, 1, None], 1)


SEEDS = [
    "<think>",
    "</think>",
    "{",
    "[",
    "[1,",
    "(1,2)",
    "Frame 1 ",
    "<bbx>",
    '{"bbox_2d":',
    '"width"',
    "1",
    " ",
    "no ",
    "It is not (A)",
    "answer is ",
    "*",
    "(A) or ",
    "\ud83d",
]


@pytest.mark.parametrize("options", PROTOCOLS)
@pytest.mark.slow
def test_the_longest_repetitive_answers_are_scored(tmp_path, options):
    """A reader that went back over its text would not finish these."""
    floods = [seed * (250_000 // len(seed)) for seed in SEEDS]
    kinds = [
        ("detection", "closed_ended", "Yes"),
        ("counting", "closed_ended", "3"),
        ("diagnosis", "multiple_choice", "(B)"),
    ]
    results = [located(flood) for flood in floods]
    results += [
        located(flood, level="volume", task=task, qa_type=kind, gt_answer=answer)
        for flood in floods
        for task, kind, answer in kinds
    ]
    scores = score(tmp_path, results, **options).summary["scores"]
    assert (scores["v_score"]["mean"], scores["a_score"]["mean"], scores["a_score"]["count"]) == (0, 0, 3 * len(SEEDS))


PIECES = st.sampled_from(
    [
        *SEEDS,
        "]",
        "}",
        ",",
        "</bbx>",
        "1e999",
        "9" * 30,
        "-",
        "٣",
        '{"bboxes":[',
        '"min_x":',
        "null",
        "[1,2,3,4]",
        "bbox(",
    ]
)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(PIECES, max_size=14).map("".join), min_size=40, max_size=40), st.sampled_from(PROTOCOLS))
def test_no_text_breaks_a_run(tmp_path, outputs, options):
    assert score(tmp_path, list(map(located, outputs)), **options).items["v_score"].is_between(0, 1).sum() == 40


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([located(TAG, sample_id="a")] * 2, {}, r"m.json, record 2: the id 'a' repeats record 1"),
        ([located(TAG, bboxes=[BOX | {"x": float("nan")}])], {}, r"m.json, record 1 .*not finite"),
        ([located(TAG, bboxes=[{"x": 1}])], {}, r"m.json, record 1: .*missing required field `y`"),
        ([located(TAG)], {"protocol": "corrected", "image_size": (8, 8)}, "wholly outside its image of 8×8"),
        ([located(TAG)], {"dialect": "tags"}, "Add --protocol corrected"),
        ([located('{"bbox_2d": [1, 2, 3, 4]}')], {"protocol": "corrected"}, "Name it with --dialect"),
        ([located('{"bbox_2d": [1, 2, 3, 4]}')], {"protocol": "corrected", "dialect": "qwen3-vl"}, "--image-size"),
        ([], {}, "nothing to score"),
    ],
)
def test_bad_input_is_named_and_leaves_the_last_run_whole(tmp_path, results, options, message):
    earlier = score(tmp_path, [located(TAG)]).summary
    with pytest.raises(volgrid.InputError, match=message):
        score(tmp_path, results, **options)
    assert volgrid.open_run(tmp_path / "run").summary == earlier


@pytest.mark.parametrize("name", ["m.json", "m.json.gz", "m.jsonl"])
def test_a_truncated_file_is_named(tmp_path, cli, name):
    results = [located(TAG, sample_id=f"k_qa_{at}") for at in range(50)]
    data = (
        write_lines(tmp_path / name, results).read_bytes()
        if name.endswith("l")
        else json.dumps({"model_key": "m", "results": results}).encode()
    )
    (tmp_path / name).write_bytes((gzip.compress(data) if name.endswith("gz") else data)[:-30])
    outcome = cli("score", tmp_path / name, "--out", tmp_path / "run")
    assert (outcome.status, name in outcome.err, "cut off" in outcome.err) == (2, True, True)
    assert not (tmp_path / "run").exists()
