import numpy as np
import pytest

import volgrid
from tests.lesion_cohort import lesion_store, solid_boxes
from volgrid import Boxes, Dialect, parse_boxes
from volgrid.answers.dialect import DIALECTS, VOLUME_DIALECTS
from volgrid.ingest import ingest
from volgrid.supervision import write_questions


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ('[{"bbox_2d": [1, 2, 3, 4], "score": 0.3}]', [0.3]),
        ('[{"Confidence": "85%", "bbox_2d": [1, 2, 3, 4]}, {"bbox_2d": [5, 6, 7, 8]}]', [0.85, 1]),
        ("{'bbox_2d': [1, 2, 3, 4], 'confidence': 40, 'frames': [2, 3]}", [0.4, 0.4]),
        ('{"score": 0.2, "found": [{"bbox_2d": [1, 2, 3, 4], "score": 0}, {"bbox_2d": [1, 2, 3, 4]}]}', [0, 0.2]),
        ('[{"bbox_2d": [1, 2, 3, 4], "label": "score: 0.3", "pirads_score": 4}]', None),
        ('[{"bbox_2d": [1, 2, 3, 4], "score": -2}]', None),
        ('[{"bbox_3d": [1, 2, 3, 4, 5, 6], "confidence": 0.6}, {"bbox_3d": [1, 2, 3, 4, 5, 6]}]', [0.6, 1]),
    ],
)
def test_a_confidence_is_kept(text, want):
    scores = parse_boxes(text, "json-3d" if "3d" in text else "qwen3-vl", (99,) * (3 if "3d" in text else 2)).score
    assert scores is None if want is None else scores.tolist() == pytest.approx(want)


def test_confidences_stay_with_their_boxes_among_answers_that_have_none():
    plain, rated = '[{"bbox_2d": [1, 2, 3, 4]}]', '[{"bbox_2d": [1, 2, 3, 4], "score": 0.3}]'
    assert Dialect.named("qwen3-vl").read_many([rated, plain, None, rated], (9, 9)).boxes.score.tolist() == [
        0.3,
        1,
        0.3,
    ]


@pytest.mark.parametrize("dialect", [*DIALECTS.values(), *VOLUME_DIALECTS.values()], ids=repr)
def test_every_dialect_reads_its_json_back(dialect):
    size = (200, 100, 50)[: dialect.ndim]
    corners = [[20, 30, 10][: dialect.ndim] + [120, 80, 40][: dialect.ndim]] * 2
    boxes = Boxes(corners, frame=[0, 3 * (dialect.ndim == 2)], label=["a", "b"], score=[0.25, 0])
    read = dialect.read(dialect.write_json(boxes, size), size).boxes
    np.testing.assert_allclose(read.corners, corners, atol=1.01)
    assert (read.frame.tolist(), read.label.tolist(), read.score.tolist()) == (
        boxes.frame.tolist(),
        ["a", "b"],
        [0.25, 0],
    )
    assert dialect.read(dialect.write_json(Boxes([]), size), size).status == "read"


@pytest.mark.parametrize("dialect", [None, "medgemma"])
def test_a_callable_may_answer_with_boxes(tmp_path, dialect):
    def detector(prompt):
        found = [solid_boxes(image > 128) for image in prompt.images]
        frames = np.repeat(np.arange(1, len(found) + 1), list(map(len, found)))
        return Boxes(np.vstack(found), frame=frames, score=np.full(len(frames), 0.7))

    store = lesion_store(tmp_path / "store", 3).url
    ingest([], store, boxes_from="mask")
    write_questions(store, tmp_path / "q.json", tasks=["localization"], levels=["volume"], keys=["p[01]/*"])
    volgrid.ask(tmp_path / "q.json", tmp_path / "a.jsonl", detector, store=store, dialect=dialect)
    run = volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=tmp_path / "q.json")
    assert run.summary["scores"]["v_f1"]["mean"] > 0.95 and run.summary["scores"]["ap@0.5"]["mean"] == pytest.approx(1)
    assert set(run.boxes.filter(side="predicted")["score"]) == {0.7}

    write_questions(store, tmp_path / "count.json", tasks=["counting"], levels=["volume"])
    asked = volgrid.ask(tmp_path / "count.json", tmp_path / "b.jsonl", detector, store=store)
    assert asked.notes == ["3 questions ask for words, and got boxes or masks. They count as unanswered."]
    counted = volgrid.score(asked.path, tmp_path / "counted", truth=tmp_path / "count.json")
    assert set(counted.items["status"]) == {"no_answer"} and set(counted.items["a_score"]) == {0}
