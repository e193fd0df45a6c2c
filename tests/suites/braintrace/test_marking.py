import json
import random

import msgspec
import numpy as np
import polars as pl
import pytest

import volgrid
from tests.scripted import Raw, by_id, write_lines
from tests.suites.braintrace.items import OPTIONS, STEPS, chain, closed, judge, open_ended, rubric, table
from volgrid.suites.braintrace.aggregates import cds
from volgrid.suites.braintrace.bootstrap import exact_interval
from volgrid.suites.braintrace.closed import normalised
from volgrid.suites.braintrace.rubric import Rubric, Verdict, audit

# The prediction, its normal form, and whether it is right under the published and the corrected protocol.
MATCHES = [
    ("B", "b", True, True),
    ("b.", "b", True, True),
    ("(B)", "(b)", True, True),
    ("[B] since it grew", "[b] since it grew", True, True),
    (" LARGER... ", "larger", True, True),
    ("The correct answer is (B) larger.", "larger", True, True),
    ("C (Larger)", "larger", True, False),
    ("C (Larger).", "c (larger)", False, False),
    ("A) Larger", "larger", True, False),
    ("B) Smaller", "smaller", True, False),
    ("B or C", "b or c", True, False),
    ("Answer: B", "b", False, True),
    ("The answer is B.", "b", False, True),
    ("Answer: [B] Larger", "[b] larger", False, True),
    ("Answer: B - Larger", "b - larger", False, True),
    ("**B**", "**b**", False, True),
    ("Bigger", "bigger", False, False),
    ("Larger, by 4 mm", "larger, by 4 mm", False, True),
    ("<think>A</think>x</THINK> B", "b", True, True),
    ("<think>B</think>", "", False, False),
    ("<think>so B", "<think>so b", False, False),
    ("", "", False, False),
    ("E", "e", False, False),
]


def score(tmp_path, items, predictions, **options):
    return volgrid.score(
        write_lines(tmp_path / "p.jsonl", predictions), tmp_path / "run", truth=table(tmp_path, items), **options
    )


def test_normalising():
    assert pl.select(normalised(pl.lit(pl.Series([row[0] for row in MATCHES])))).to_series().to_list() == [
        row[1] for row in MATCHES
    ]


@pytest.mark.parametrize(("protocol", "column"), [(None, 2), ("corrected", 3)])
def test_matching(tmp_path, protocol, column):
    items = [closed(f"i{at}") for at in range(len(MATCHES))]
    items += [closed("article", gt_value="Smaller"), closed("nulls", options=[None, *OPTIONS]), closed("missing")]
    predictions = [{"item_id": f"i{at}", "raw_output": row[0]} for at, row in enumerate(MATCHES)]
    predictions += [
        {"item_id": "article", "text": "A larger lesion is seen"},
        {"item_id": "nulls", "raw_output": "", "completion": "B"},
    ]
    run = score(tmp_path, items, predictions, protocol=protocol)
    assert run.items["correct"].to_list() == [row[column] for row in MATCHES] + (
        [False, True, False] if protocol else [True, True, None]
    )
    assert ("--protocol corrected" in str(run.summary["notes"])) == (protocol is None)


def test_check_values():
    assert exact_interval(np.arange(10) < 7) == pytest.approx((40, 100))
    assert exact_interval(np.arange(100) < 40) == pytest.approx((31, 50))
    assert (cds(40, 25), cds(10, 25), cds(100, 100)) == (20, 0, 0)


@pytest.mark.parametrize("count", [1, 2, 7, 64, 65, 333])
def test_the_bootstrap_draws_as_python_does(count):
    flags, rng = np.random.default_rng(count).random(count) < 0.6, random.Random(0)
    listed = flags.tolist()
    means = sorted(sum(listed[rng.randrange(count)] for _ in range(count)) / count for _ in range(1000))
    assert exact_interval(flags) == (means[25] * 100, means[975] * 100)


def test_sections_from_a_folder_of_predictions(tmp_path, cli):
    items = [closed(f"i{at}", sub_category=None) for at in range(100)] + [
        closed("v", track="3D", options=["Yes", "No"], gt_value="No")
    ]
    (folder := tmp_path / "out/L3_1").mkdir(parents=True)
    for at in range(100):
        record = {"raw_output": "B" if at < 40 else None, "api_error": "timeout" * (at == 99), "api_model": "m"}
        (folder / f"i{at}.output.json").write_text(json.dumps(record))
    (folder / "v.json").write_text('{"item_id": "v", "raw_output": "no"}')
    (folder / "broken.json").write_text("{")
    (folder / "stray.json").write_text('{"raw_output": "A"}')
    outcome = cli("score", tmp_path / "out", "--truth", table(tmp_path, items), "--out", tmp_path / "run")
    assert "1 unknown ids, 1 unreadable files" in outcome.out
    summary = volgrid.open_run(tmp_path / "run").summary
    wanted = {"n": 100, "n_correct": 40, "accuracy_pct": 40, "ci95_pct": [31, 50]}
    assert summary["closed_form"]["per_track_overall"]["broadQA"] == wanted | {"chance_pct": 25, "cds_pct": 20}
    assert summary["closed_form"]["per_track_subcat"]["broadQA::_unspecified"] == wanted
    assert summary["closed_form"]["per_level"]["3"]["chance_pct"] == round(2550 / 101, 2)
    assert (summary["statuses"]["request_failed"], summary["statuses"]["no_answer"], summary["model"]) == (1, 59, "m")


def audited(marks, met, published=True, errors=0, claims=0, **more):
    verdict = {"slot_results": [{"slot_name": f"s{at}", "criterion_met": bool(one)} for at, one in enumerate(met)]}
    verdict |= {
        "critical_errors": [{}] * errors,
        "unsupported_claims": [{}] * claims,
        "clinically_acceptable": True,
    } | more
    return audit(msgspec.convert(marks, Rubric), msgspec.convert(verdict, Verdict), published)


def test_the_rubric_audit():
    assert audited(rubric([1] * 4), [1, 1, 1, 0], errors=1, claims=1).faithfulness == pytest.approx(0.45)
    uneven = rubric([1.5, 1, 1], 2.5)
    assert [audited(uneven, [1, 1, 0], published).judge_correct for published in (True, False)] == [False, True]
    assert audited(rubric(), [1, 0], errors=1).judge_correct
    assert not audited(rubric(critical=["s1"]), [1, 0]).judge_correct
    assert not audited(rubric(), [1, 1], clinically_acceptable=False).judge_correct
    assert not audited(rubric(), [1, 1], required_fact_results=[{"fact": "x", "met": False}]).judge_correct
    assert audited(rubric(), [1, 1], required_fact_results=[{"fact": "", "met": False}]).judge_correct
    assert audited(rubric(threshold=2) | {"total_weight": None}, [1, 0]).judge_correct
    results = [
        {"slot_name": name, "criterion_met": met} for name, met in (("s0", False), ("s0", True), ("invented", True))
    ]
    assert audited(rubric(), [], slot_results=results).slot_match == 0


def test_quality():
    three, refused = rubric([1] * 3), {"clinically_acceptable": False}
    found = [audited(three, [1, 1, 1], errors=1), audited(three, [1, 1, 1]), audited(three, [1, 0, 0])]
    found += [audited(three, [1, 0, 0], **refused), audited(three, [1, 1, 0], **refused)]
    found += [audited(three, [1, 1, 1], published, claims=1) for published in (True, False)]
    assert [one.quality for one in found] == [1, 5, 4, 2, 3, 3, 4]


@pytest.mark.parametrize("protocol", ["published", "corrected"])
def test_open_answers(tmp_path, scripted, protocol):
    scripted.reply, published = judge, protocol == "published"
    answers = {
        "plain": {"raw_output": "s0 s1"},
        "output": {"output": "s0"},
        "steps": {"steps": [{"step_id": "step_0", "answer": "s1 only"}], "raw_output": "no"},
        "thought": {"answer": "a</think>s0</think>b"},
        "long": {"answer_text": "x" * 24_000 + "s0"},
    }
    predictions = [{"item_id": name, **fields} for name, fields in answers.items()]
    run = score(
        tmp_path, list(map(open_ended, [*answers, "missing"])), predictions, protocol=protocol, judge=scripted.server()
    )
    assert run.items["item_pass"].to_list() == [
        True,
        not published,
        True,
        published,
        False,
        None if published else False,
    ]
    assert run.summary["open_ended"]["by_track_bucket"]["broadQA::L2-APP"]["n"] == 6 - published
    shown = str([sent.material for sent in scripted.sent])
    assert ("PATTERN" in shown, "threshold" in shown, "critical" in shown) == (not published, False, False)


@pytest.mark.parametrize(("protocol", "passed"), [("published", 11), ("corrected", 10)])
def test_chains(tmp_path, scripted, protocol, passed):
    scripted.reply = judge
    predictions = [
        {"item_id": "whole", "steps": []},
        {"item_id": "whole", "steps": [{"step_id": step, "raw_output": "s0"} for step in STEPS]},
        {"item_id": "gap", "steps": [{"step_id": step, "response": "s1"} for step in STEPS if step != "step_3"]},
    ]
    items = [chain("whole"), chain("gap", answer_type="case_reasoning"), chain("missing")]
    run = score(tmp_path, items, predictions, protocol=protocol, judge=scripted.server())
    scores, section = run.summary["scores"], run.summary["chain"]
    assert (scores["step_pass"]["mean"], scores["case_success"]["mean"]) == pytest.approx((passed / 18, 1 / 3))
    steps, cases = (420, 70) if protocol == "published" else (18, 3)
    assert (section["step_pass_pct"], section["cesr_pct"]) == (round(100 * passed / steps, 2), round(100 / cases, 2))
    assert section["ge_k_of_6"]["4"] == round(200 / cases, 2)
    assert [step["cases_standing"] for step in section["attrition"]] == [2, 2, 1, 1, 1, 1]
    assert by_id(run, "first_failed_step")["gap#final_step"] == "step_3"
    assert by_id(run, "prefix_fraction_passed")["gap#final_step"] == pytest.approx(1 / 3)
    assert run.summary["counts"]["repeated_ids"] == 1


def test_an_outage_leaves_a_step_and_its_case_ungraded_until_a_person_rules(tmp_path, scripted):
    scripted.reply = lambda sent: Raw(500) if "step_2" in sent.material["question"] else judge(sent)
    given = [chain("c")], [{"item_id": "c", "steps": [{"step_id": step, "raw_output": "s0"} for step in STEPS]}]
    scores = score(tmp_path, *given, judge=scripted.server(retries=0)).summary["scores"]
    assert (scores["step_pass"]["mean"], scores["step_pass"]["count"], "case_success" in scores) == (1, 5, False)
    write_lines(tmp_path / "run/reviews.jsonl", [{"item_id": "c#step_2", "correct": True}])
    assert score(tmp_path, *given, judge=scripted.server(retries=0)).summary["scores"]["case_success"]["mean"] == 1


def test_without_a_judge_open_items_are_counted_and_not_scored(tmp_path):
    run = score(
        tmp_path,
        [closed("a"), open_ended("b"), chain("c")],
        [{"item_id": "a", "raw_output": "B"}],
        protocol="corrected",
    )
    assert (list(run.summary["scores"]), run.summary["counts"]["items_that_need_a_judge"]) == (["correct"], 7)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (closed("a", answer_type="essay"), "row 1: answer_type 'essay'"),
        (closed("a", gt_value=None), "row 1: a closed-form item has no gt_value"),
        (open_ended("a", rubric_json="{"), "item 'a': rubric_json cannot be used"),
        (chain("a", rubric_json='{"step_ground_truth": []}'), "has no step 'step_1'"),
        (closed("other"), "no id in common"),
    ],
)
def test_bad_items_are_named(tmp_path, item, message):
    with pytest.raises(volgrid.InputError, match=message):
        score(tmp_path, [item], [{"item_id": "a", "raw_output": "B"}])


def test_loose_rubrics_and_a_schema_that_leaves_no_key_out(tmp_path, scripted):
    scripted.reply = judge
    loose = {
        "reference_answer": "x",
        "rubric_slots": [{"slot_name": "s0", "weight": None, "expected_keywords_regex": "y"}],
    }
    items = [
        open_ended("loose", loose),
        open_ended("nested", {"step_ground_truth": [loose]}),
        open_ended("bare", rubric_json=None),
    ]
    run = score(
        tmp_path, items, [{"item_id": item["item_id"], "raw_output": "s0"} for item in items], judge=scripted.server()
    )
    assert (run.items["item_pass"].to_list(), run.summary["counts"]["items_without_a_rubric"]) == (
        [True, True, None],
        1,
    )
    schema = scripted.sent[0].body["response_format"]["json_schema"]["schema"]
    assert "clinically_acceptable" in schema["required"]
    assert "met" in schema["$defs"]["FactResult"]["required"]
