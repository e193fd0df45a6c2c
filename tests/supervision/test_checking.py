import json
import re

import pytest

from tests.supervision.conftest import read
from volgrid.supervision import check_questions, write_questions

# As the sgmri-vqa preset shows `ann`: flipped top to bottom only, so the patient's left is the image's left.
CYST = {"x": 4, "y": 18, "width": 6, "height": 6}
MASS = "Frames 8-9: <bbx>[28, 4, 8, 6]</bbx>"
CHOICES = ["Edema", "Cyst", "Extra-axial mass", "No abnormality"]


def checked(store, folder, questions):
    (folder / "q.json").write_text(json.dumps(questions))
    return check_questions(store, folder / "q.json")


def foreign(task, answer, question="Describe the scan.", **fields):
    return {"volume_id": "ann", "task": task, "question": question, "answer": answer} | fields


def boxed(**box):
    return foreign("detection", "Yes", "Is there any abnormality?", ground_truth={"bboxes": [CYST | box]})


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        (foreign("captioning", "A cyst lies in the left frontal lobe. The right hemisphere is normal."), None),
        (foreign("captioning", "A cyst lies in the right frontal lobe."), "side"),
        (foreign("captioning", "Cysts are seen bilaterally."), "side"),
        (foreign("captioning", "The mass is on the right side of the image, in slices 8 and 9."), None),
        (foreign("captioning", "The mass is on the left side of the image."), "side"),
        (foreign("captioning", "There is a lesion on the right in frame 3."), "side"),
        (foreign("captioning", "Two cysts and no edema."), None),
        (foreign("captioning", "Three cysts without edema."), "count"),
        (foreign("captioning", "There are 5 lesions."), "count"),
        (foreign("captioning", "Edema is present."), "label"),
        (foreign("captioning", "No abnormal findings."), "label"),
        (foreign("captioning", "The cyst spans frames 2-4."), "frame"),
        (foreign("captioning", "A mass.", reasoning=["It is 8 mm wide.", "The mass is on frame 7."]), "frame"),
        (foreign("captioning", "A cyst.", slice_num=8), "label"),
        (foreign("captioning", "A cyst.", slice_num=0), "frame"),
        (foreign("captioning", "A cyst.", ground_truth={"labels": ["Glioma"]}), "label"),
        (foreign("detection", "No", "Is there any abnormality in this scan?"), "label"),
        (foreign("detection", "No", "Is this scan normal?"), None),
        (foreign("detection", "Yes", "Is there edema?"), "label"),
        (foreign("detection", "Yes", "Is there a cyst on the right?"), "side"),
        (foreign("detection", "No", "Is there a cyst on frame 1?"), None),
        (foreign("counting", "2", "How many types of finding are there?"), None),
        (foreign("counting", "3", "How many types of finding are there?"), "count"),
        (foreign("counting", "four", "On how many slices is a cyst seen?"), None),
        (foreign("counting", "2", "How many separate lesions are there?"), "count"),
        (foreign("diagnosis", "B", choices=CHOICES, type="single_choice"), None),
        (foreign("diagnosis", "(A) Edema", choices=CHOICES, type="single_choice"), "label"),
        (foreign("diagnosis", "D", choices=CHOICES, type="single_choice"), "label"),
        (foreign("classification", "B, C", choices=CHOICES, type="multiple_choice"), None),
        (foreign("classification", "B", choices=CHOICES, type="multiple_choice"), "label"),
        (foreign("localization", MASS, "Where is the extra-axial mass?"), None),
        (foreign("localization", MASS, "Where are the findings?"), "box"),
        (foreign("localization", MASS.replace("8-9", "8"), "Where is the extra-axial mass?"), "box"),
        (foreign("localization", MASS.replace("8-9", "7-8"), "Where is the extra-axial mass?"), "frame"),
        (foreign("localization", "No findings."), "box"),
        (boxed(frame=3, x=4.4), None),
        (boxed(frame=3, y=6), "box"),
        (boxed(frame=2), "frame"),
        (boxed(frame=3, label="edema"), "label"),
    ],
)
def test_each_fault_in_anyones_question_is_named(clinic, tmp_path, question, kind):
    checkup = checked(clinic, tmp_path, [question])
    assert {problem.kind for problem in checkup.problems} == ({kind} if kind else set())
    assert kind or (checkup.hold and not checkup.undecided)


def swap_sides(text):
    return re.sub("left|right", lambda side: "left" if side[0] == "right" else "right", text)


def test_every_generated_answer_is_caught_once_it_is_changed(clinic, asked, tmp_path):
    spoiled = []
    for q in read(asked):
        if q["task"] == "detection":
            spoiled.append(q | {"answer": "No" if q["answer"] == "Yes" else "Yes"})
        elif q["task"] == "counting":
            spoiled.append(q | {"answer": str(int(q["answer"]) + 1)})
        elif "choices" in q:
            spoiled += [q | {"answer": choice} for choice in q["choices"] if choice[:3] not in q["answer"]]
        elif "<bbx>" in q["answer"]:
            spoiled.append(q | {"answer": q["answer"].replace("<bbx>[", "<bbx>[1", 1)})
        if "patient's" in q["reasoning"]:
            spoiled.append(q | {"reasoning": swap_sides(q["reasoning"])})
    caught = {problem.place for problem in checked(clinic, tmp_path, spoiled).problems}
    missed = [q for at, q in enumerate(spoiled, 1) if f"{tmp_path / 'q.json'}, record {at}" not in caught]
    assert len(spoiled) > 200 and missed == []


def test_a_one_slice_shift_in_a_file_without_keys_is_revealed(fastmri, cli, tmp_path):
    store, _ = fastmri
    write_questions(store, tmp_path / "own.json")
    bare = [
        {name: value for name, value in q.items() if name not in ("key", "view")} for q in read(tmp_path / "own.json")
    ]
    assert checked(store, tmp_path, {"qa_pairs": bare}).problems == []
    early = [q | {"slice_num": q["slice_num"] - 1} for q in bare if "slice_num" in q and q["task"] == "localization"]
    (tmp_path / "knee").mkdir()
    (tmp_path / "knee/early.json").write_text(json.dumps(early))
    done = cli("questions", store, "--check", tmp_path / "knee", "--out", tmp_path / "problems.json")
    assert done.status == 1 and "fit if +1 is added" in done.err
    assert "early.json, record" in done.out and "frame" in {
        problem["kind"] for problem in read(tmp_path / "problems.json")
    }

    caption = next(q for q in bare if q["task"] == "captioning" and q["ground_truth"]["bboxes"])
    checkup = checked(store, tmp_path, [caption | {"answer": "The lesion is on the patient's left."}])
    assert (checkup.problems, checkup.undecided) == ([], {"side": 1})


def test_what_cannot_be_checked_is_said(clinic, asked, cli, tmp_path):
    assert cli("questions", clinic, "--check", asked).status == 0
    strays = [foreign("captioning", "A cyst.", volume_id=name) for name in ("nobody", "unread")]
    problems = checked(clinic, tmp_path, [*strays, boxed(frame=3)]).problems
    assert [problem.message for problem in problems] == ["nobody is not in the store.", "unread has no annotations."]
    image = next(q for q in read(asked) if q.get("slice_num") == 3)
    assert "view shows number 3" in checked(clinic, tmp_path, [image | {"slice_num": 2}]).problems[0].message
    assert "a box in ground_truth" in checked(clinic, tmp_path, [boxed(width=-1)]).problems[0].message
    for content, message in [
        (json.dumps(strays), "No question of"),
        (json.dumps([strays[0], {"volume_id": "ann"}]), "record 2"),
        ('[{"volume_id": ', "not valid JSON"),
        ('{"a": 1}', "one list of questions"),
    ]:
        (tmp_path / "q.json").write_text(content)
        done = cli("questions", clinic, "--check", tmp_path / "q.json")
        assert done.status == 2 and message in done.err
