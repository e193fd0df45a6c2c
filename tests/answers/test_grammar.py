import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from volgrid import parse_boxes
from volgrid.answers import DIALECTS, reading
from volgrid.answers.writing import WrittenBox, as_columns

SIZE = (320, 256)


def status(text, dialect="tags"):
    return DIALECTS[dialect].read(text, SIZE).status


@pytest.mark.parametrize(
    "text",
    [
        "I don't see any lesions.",
        "The image does not contain any lesion.",
        "There isn't any cyst here.",
        "I’m sorry, but I can’t find any abnormality in this scan.",
        "I reviewed all 16 frames. No haemorrhage, mass, or oedema is seen. The ventricles are normal.",
        "No evidence of a meniscal tear.",
        "No, there is no tear.",
        "A fracture is not seen.",
        "Joint effusion is absent.",
        "No.",
        "Nope.",
        "Sorry, no findings.",
        "No tear of the ACL is seen.",
        "Nothing is seen in the ventricles.",
        "I do not see anything in the lungs.",
        "The lesion is not visible.",
        "**Findings:** none",
        "The scan appears normal, with no abnormalities.",
        "There is nothing to mark.",
        "Normal study.",
        "This image shows an axial T2-weighted MRI of the brain. No lesions are seen.",
        "No mass, enlarged nodes, or effusion.",
        "No pneumothorax.",
        "There is no sign of the tumour.",
        "No box is given because there is no lesion.",
        "Lesion-free scan.",
        "0 lesions found.",
        "Abnormalities: none detected.",
        "There are none.",
        "No bounding boxes are needed.",
        "No tumours were detected in slices 1-5.",
        "It could be a cyst, so I look again. Final answer: no findings",
        "```json\n[]\n```",
        "<bbx>[]</bbx>",
        "<|begin_of_box|>No findings<|end_of_box|>",
    ],
)
def test_nothing_is_there(text):
    assert (status(text), len(parse_boxes(text))) == ("read", 0)


@pytest.mark.parametrize(
    "text",
    [
        "A large tumour in the left lobe. The ventricles are normal.",
        "No haemorrhage, but a cyst is seen in the left lobe.",
        "No haemorrhage, small cyst in the left lobe.",
        "No effusion and a torn ACL.",
        "A meningioma with no oedema.",
        "Chiari I. The ventricles are normal.",
        "No, there is a cyst.",
        "No other findings.",
        "The ACL is absent.",
        "Absent septum pellucidum.",
        "Absence of the left kidney. No mass.",
        "The ACL is not seen.",
        "The corpus callosum cannot be identified.",
        "No ACL is visible.",
        "I don't see the left kidney.",
        "No midline shift despite the large mass.",
        "No oedema around the lesion.",
        "No mass effect from the left frontal tumour.",
        "There is no doubt that a tumour is present.",
        "The image shows a bright area in the left lobe. No haemorrhage.",
        "Post-craniotomy changes are visible on this scan. No mass.",
        "The CT shows pneumothorax. The heart is normal.",
        "No fracture, ACL torn.",
        "No fracture, meniscal tear present.",
        "No bounding box can be given because the tumour is diffuse.",
        "The image quality is too poor, no findings can be assessed.",
        "The tumor is not visible on frame 1, it is on frame 3.",
        "The slices are [1, 2, 3, 4].",
        "See references [1, 2, 3, 4].",
        "Normal except for the left ventricle.",
        "No change in the tumour.",
        "The ACL is not normal.",
        "I cannot rule out a lesion.",
        "No image was provided.",
        "I don't see any image.",
        "No idea.",
        "There is a tumour in the left lobe. []",
        "The lesion spans slices [1, 2, 3, 4].",
        "The lesion is on frames (3, 4, 5, 6) and images [3, 4, 5, 6].",
        '{"slices": [1, 2, 3, 4]}',
        "The cysts measure [4, 5, 7, 9] mm.",
        '<points x1="10" y1="20" x2="30" y2="40">cyst</points>',
        '<line x1="1" y1="2" x2="3" y2="4"/>',
        "<point>(10,20),(30,40)</point>",
        "<points>[10, 20, 30, 40]</points>",
        "The points (10, 20), (30, 40) are bright.",
        "Its outline is (1, 2), (3, 4), (5, 6), (7, 8).",
        '{"points": [[10,20],[30,40]]}',
        '{"point_2d": [10,20,30,40]}',
        '{"line": [10,20,30,40]}',
        "RGBA (10, 20, 30, 40)",
        "Values: 10,20,30,40",
        "It measures [10, 20, 30, 40] HU.",
    ],
)
def test_neither_a_box_nor_nothing(text):
    assert (status(text), len(parse_boxes(text))) == ("unreadable", 0)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_syntax_is_no_label(dialect):
    for text in ('[{"bbox_2d":[250,125,500,750]}]', '{"bbox": [1, 2, 3, 4]}', '"bbox_2d": [1, 2, 3, 4]'):
        assert parse_boxes(text, dialect, SIZE).label is None


@pytest.mark.parametrize(
    "thought",
    [
        "[THINK]{}[/THINK]",
        "◁think▷{}◁/think▷",
        "<seed:think>{}</seed:think>",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
        "analysis{}assistantfinal",
    ],
)
def test_a_draft_box_in_thinking_is_left_out(thought):
    text = thought.format("<bbx>[9, 9, 9, 9]</bbx>") + "<bbx>[1, 2, 3, 4]</bbx>"
    assert parse_boxes(text).corners.tolist() == [[1, 2, 4, 6]]


def test_too_many_boxes_warn():
    with pytest.warns(UserWarning, match="10,000 boxes"):
        parse_boxes("\n".join(["<bbx>[1, 2, 3, 4]</bbx>"] * 10_001))


LABELS = st.lists(
    st.sampled_from(
        ["cyst", "Tear", " ", "é", "-", ".", ",", ":", "frame 3", "[1,2,3,4]", '"', "{", "[", "<b>", "x=1"]
    ),
    max_size=3,
).map("".join)
NUMBERS = st.lists(st.integers(0, 400) | st.sampled_from([0.5, 12.25, -3]), min_size=4, max_size=4)
BOXES = st.lists(st.builds(WrittenBox, NUMBERS, st.integers(0, 3), LABELS | st.just("cyst")), max_size=3)
EDITS = st.tuples(st.integers(0, 200), st.sampled_from(["", "", "", " ", "\n", "0", "\r", "]", "Final answer "]))


@pytest.mark.parametrize("name", DIALECTS)
@settings(max_examples=40)
@given(st.lists(st.tuples(BOXES, EDITS), max_size=5))
def test_the_fast_lane_reads_what_the_grammar_does(name, answers):
    dialect = DIALECTS[name]
    written = [(dialect.writer(boxes), edit) for boxes, edit in answers]
    texts = [text[:at] + added + text[at:] for text, (at, added) in written]
    quick = reading.read_rows(dialect, texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_lane", lambda _: lambda _: as_columns([]))
        plain = reading.read_rows(dialect, texts)
    for one, other in zip(quick, plain, strict=True):
        np.testing.assert_array_equal(one, other, err_msg=repr(texts))


@pytest.mark.parametrize("name", DIALECTS)
def test_the_fast_lane_takes_what_its_dialect_writes(name, monkeypatch):
    text = DIALECTS[name].writer([WrittenBox([1, 2, 3, 4], 7, "cyst"), WrittenBox([5, 6, 7, 8], 9, "")])
    assert reading._reads_back(DIALECTS[name], "cyst")
    monkeypatch.setattr(reading, "parse", None)
    assert reading.read_rows(DIALECTS[name], [text]).frames.tolist() == [7, 9]


@pytest.mark.parametrize(
    "text", ["Sorry, no.", "I'm sorry, no.", "No, sorry.", "Unfortunately, no.", "I'm afraid not."]
)
def test_a_polite_no_declines_and_denies_no_finding(text):
    assert status(text) in ("refused", "unreadable")
