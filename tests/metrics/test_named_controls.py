import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volgrid
from volgrid.metrics.controls import AskedItem, control_groups

USUAL = {"liver": (10, 10, 40, 40), "spleen": (60, 20, 85, 50), "left kidney": (55, 60, 80, 90)}


def organ_run(folder, naming, blind, patients=30):
    """Each item asks for one organ of one patient. A blind model gives the place where that organ usually lies."""
    rng = np.random.default_rng(0)
    truth, answers = [], []
    for patient in range(patients):
        for organ, usual in USUAL.items():
            own = usual + np.tile(rng.uniform(-6, 6, 2), 2)
            item = {"item_id": f"{patient}-{organ}", "label": organ}
            about = {"patient": str(patient), "image_width": 100, "image_height": 100, **naming(organ, patient)}
            truth.append(item | about | dict(zip(("x1", "y1", "x2", "y2"), own, strict=True)))
            given = np.array(usual, float) if blind else own
            answers.append(item | dict(zip(("x1", "y1", "x2", "y2"), given, strict=True)) | {"score": 0.9})
    for name, rows in (("truth", truth), ("answers", answers)):
        pl.DataFrame(rows).write_csv(folder / f"{name}.csv")
    return volgrid.score(folder / "answers.csv", folder / f"run-{blind}", truth=folder / "truth.csv").summary["margins"]


NAMINGS = {
    "label in the question": lambda organ, patient: {"question": f"Case {patient}: where is the {organ.title()}?"},
    "shared sentence": lambda organ, patient: {"sentence": f"Organ number {len(organ)}."},
    "sentence of its own": lambda organ, patient: {"sentence": f"A lesion of {patient}.{len(organ)} mm."},
}


@pytest.mark.parametrize("naming", NAMINGS.values(), ids=NAMINGS)
def test_knowing_where_an_organ_usually_lies_earns_no_margin_and_seeing_it_does(tmp_path, naming):
    blind = organ_run(tmp_path, naming, blind=True)
    assert blind["v_score"]["score"] > 0.6
    for margin in (blind["v_score"], blind["ap@0.5"]):
        assert margin["controls"]["shuffled"] == pytest.approx(margin["score"], abs=0.02) and margin["mean"] < 0.02
    assert blind["v_score"]["controls"]["constant"] == pytest.approx(blind["v_score"]["score"], abs=0.03)
    assert organ_run(tmp_path, naming, blind=False)["v_score"]["low"] > 0.25


def test_a_small_group_is_not_fitted_to_its_own_references(tmp_path):
    """Or three patients for each sentence would put the constant above the best that a blind model can do."""
    margin = organ_run(tmp_path, lambda organ, patient: {"sentence": f"{organ} {patient // 3}"}, blind=True)["v_score"]
    assert margin["controls"]["constant"] < margin["score"] and margin["mean"] == pytest.approx(0, abs=1e-6)


def test_items_that_name_nothing_do_not_get_the_answers_of_those_that_do():
    asked = ["Mark every finding.", "Mark the liver.", "Mark the spleen."]
    items = [AskedItem("task", patient, text, labels=["liver", "spleen"]) for patient in "ab" for text in asked]
    assert [group.members.tolist() for group in control_groups(items)] == [[0, 3], [1, 4], [2, 5]]


def test_a_control_is_not_told_a_label_that_the_question_does_not_name(tmp_path):
    margin = organ_run(tmp_path, lambda organ, patient: {"question": "Mark the finding."}, blind=False)["v_score"]
    assert max(margin["controls"].values()) < 0.35


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3), st.sampled_from([None, "a", "b"]), st.sampled_from("xy")))
)
def test_each_item_is_in_one_group_of_its_task_and_a_named_group_has_two_patients(rows):
    items = [AskedItem(task, patient, None, sentence, [label]) for task, patient, sentence, label in rows]
    groups = list(control_groups(items))
    assert sorted(at for members, keep, _ in groups for at in members[keep]) == list(range(len(items)))
    for members, _, _ in groups:
        [task] = {items[at].task for at in members}
        is_whole_task = len(members) == sum(item.task == task for item in items)
        assert is_whole_task or len({items[at].patient for at in members}) > 1
