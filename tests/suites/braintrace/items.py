"""Invented BrainTRACE items. Every hidden text holds the word SECRET."""

import json

import polars as pl

OPTIONS = ["Smaller", "Larger", "Unchanged", "Resolved"]
STEPS = ["step_1", "step_2", "step_3", "step_4", "step_5", "final_step"]
SHOWN = {"patient_id_anon": "P1", "study_uids": ["S9", "S2"], "shown_tp_labels": ["TP0", "TP1"]}
SHOWN |= {"input_modalities": ["flair"], "input_planes": ["axial"], "slice_selection_rule": "median_axial_per_tp"}


def rubric(weights=(1.0, 1.0), threshold=1.0, critical=()):
    slots = [
        {
            "slot_name": f"s{at}",
            "weight": weight,
            "llm_judge_criterion": "SECRET",
            "expected_keywords_regex": ["PATTERN"],
        }
        for at, weight in enumerate(weights)
    ]
    return {
        "reference_answer": "SECRET",
        "rubric_slots": slots,
        "critical_slots": critical,
        "total_weight": sum(weights),
        "pass_threshold": threshold,
    }


def closed(item_id, **changes):
    item = {"item_id": item_id, "track": "broadQA", "level": 3, "template": "L3.1", "sub_category": "Quant"}
    item |= {"answer_type": "closed_form", "question": "How did it change?", "options": OPTIONS, "gt_value": "Larger"}
    return item | SHOWN | {"unknown_column": "SECRET"} | changes


def open_ended(item_id, marks=None, **changes):
    item = closed(item_id, level=2, sub_category="App", answer_type="open_ended", options=None, gt_value="SECRET")
    return item | {"rubric_json": json.dumps(marks or rubric())} | changes


def chain(item_id, **changes):
    steps = [
        {
            "step_id": step,
            "question": f"What of {step}?",
            "timepoints_used": ["TP0", "TP1"][: 1 + (at > 0)],
            "subclass": "SECRET",
        }
        for at, step in enumerate(STEPS)
    ]
    truth = {"step_ground_truth": [rubric() | {"step_id": step} for step in STEPS]}
    item = open_ended(item_id, truth, track="clinical_reasoning_QA", level=5, sub_category=None, answer_type="chain")
    return item | {"chain_steps": json.dumps(steps), "slice_selection_rule": "multi_tp_key_slices"} | changes


def table(folder, items):
    pl.DataFrame(items, infer_schema_length=None).write_parquet(folder / "test.parquet")
    return folder / "test.parquet"


def judge(sent):
    """An answer meets the slots that it names."""
    answer = sent.material["answer"]
    results = [
        {"slot_name": slot["slot_name"], "criterion_met": slot["slot_name"] in answer}
        for slot in sent.material["rubric_slots"]
    ]
    return {"slot_results": results, "clinically_acceptable": True}
