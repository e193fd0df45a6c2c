import csv
import statistics
from itertools import chain

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import volgrid
from tests.scripted import Raw, by_id, read_lines, write_lines
from tests.suites.invented import leaks, sparc_items
from volgrid.suites.sparc_rad.normalising import _SAME, CONTRASTS, normalised


def plain(*texts):
    return pl.select(normalised(pl.lit(pl.Series(texts)))).to_series().to_list()


@pytest.mark.parametrize(
    "same",
    [
        ("The LEFT kidney.", "L kidney", "lt. kidney", "**Answer: left kidney**", "It is the left-sided kidney"),
        ("RUL", "right upper lobe", "Rt upper-lobe"),
        ("Two", "2", "2."),
        ("L4", "L-4", "l 4"),
        ("R IVC", "right inferior vena cava"),
        ("an ET tube", "ETT"),
    ],
)
def test_spellings_of_one_answer_agree(same):
    assert len(set(plain(*same))) == 1


@pytest.mark.parametrize(
    "pair",
    [
        ("L4", "left 4"),
        ("Stanford A dissection", "Stanford dissection"),
        ("1.5 cm", "15 cm"),
        ("A", ""),
        ("LV", "RV"),
        ("MCL", "LCL"),
        ("<3", ">3"),
        ("not left", "left"),
    ],
)
def test_different_answers_stay_apart(pair):
    assert len(set(plain(*pair))) == 2


WORDS = st.lists(st.sampled_from([*_SAME, *chain(*_SAME.values()), "the", "a", ",", "side", "upper"]), max_size=3).map(
    " ".join
)


@given(WORDS, st.sampled_from(CONTRASTS), WORDS)
def test_opposites_are_never_merged(before, contrast, after):
    assert len(set(plain(*(f"{before} {word} {after}" for word in contrast)))) == 2


ANSWERS = ["The left kidney.", "left renal organ", "kidney on the left", "right kidney", "spleen", "an organ"]


def judge(sent):
    """Too lenient about sides."""
    answer = sent.material["answer"]
    verdict = {"reason": "", "correct": "kidney" in answer, "error_type": "wrong_structure"}
    return verdict | ({"certainty": "ambiguous", "error_type": "too_vague"} if answer == "an organ" else {})


@pytest.fixture
def asked(scripted, tmp_path):
    items = sparc_items(tmp_path)
    scripted.reply = lambda sent: ANSWERS[sent.images[0][0, 0]]
    volgrid.ask(items, tmp_path / "answers.jsonl", scripted.server())
    assert (len(scripted.sent), leaks(scripted)) == (6, [])
    scripted.reply = judge
    return lambda out="run", **more: volgrid.score(tmp_path / "answers.jsonl", tmp_path / out, truth=items, **more)


def test_match_then_judge_then_person(asked, scripted, tmp_path, cli):
    matched = asked("matched")
    assert matched.summary["scores"]["correct"]["mean"] == 2 / 6
    assert "lower bound" in " ".join(matched.summary["notes"])
    run = asked(judge=scripted.server())
    assert run.items.select("correct", "decided_by", "error_type", "needs_review").rows() == [
        (True, "match", None, False),
        (True, "match", None, False),
        (True, "judge", None, False),
        (False, "contrast", "laterality", True),
        (False, "judge", "wrong_structure", False),
        (False, "judge", "too_vague", True),
    ]
    assert run.summary["dispersion"]["modality"] == pytest.approx(
        {
            "sd": statistics.stdev([2 / 3, 1 / 3]),
            "range": 1 / 3,
            "p": chi2_contingency([[2, 1], [1, 2]], correction=False).pvalue,
        }
    )
    sheet = tmp_path / "run/to_review.csv"
    rows = list(csv.DictReader(sheet.read_text().splitlines()))
    filled = pl.DataFrame(rows).with_columns(
        correct=pl.Series(["No", "YES"]), error_type=pl.Series(["Wrong region", ""])
    )
    filled.write_csv(sheet, separator=";")
    calls, settled = len(scripted.sent), asked(judge=scripted.server(), review=sheet)
    assert settled.items[3:].select("correct", "decided_by", "error_type").rows()[::2] == [
        (False, "person", "wrong_region"),
        (True, "person", None),
    ]
    assert (settled.summary["agreement"]["pairs"], settled.summary["agreement"]["agreement"], len(scripted.sent)) == (
        2,
        0,
        calls,
    )
    outcome = cli("compare", matched.path, settled.path)
    assert "McNemar" in outcome.out
    asked(judge=scripted.server())
    assert "YES" in sheet.read_text()


def test_a_verdict_on_an_earlier_answer_does_not_count(asked, tmp_path):
    (tmp_path / "r.csv").write_text("item_id,correct,answer_mark\nq4,yes,m000\nq5,yes,\nnone,no,\n")
    run = asked(review=tmp_path / "r.csv")
    assert [by_id(run, "correct")[item] for item in ("q4", "q5")] == [False, True]
    assert run.summary["counts"]["verdicts_on_other_answers"] == 2


def test_an_outage_is_ungraded_and_not_wrong(asked, scripted, cli, tmp_path):
    scripted.reply = lambda sent: Raw(500)
    judged = ["--judge", scripted.url, "--judge-model", "j", "--retries", 0]
    outcome = cli(
        "score", tmp_path / "answers.jsonl", "--truth", tmp_path / "sparc.jsonl", "--out", tmp_path / "run", *judged
    )
    assert (outcome.status, "4 ungraded" in outcome.out) == (1, True)
    assert list(by_id(volgrid.open_run(tmp_path / "run"), "correct").values()) == [True, True, None, False, None, None]


def test_typed_tables_and_odd_ids(cli, tmp_path):
    (tmp_path / "items.csv").write_text(
        "My questions\n\nItem ID;Question;Answer;Synonyms;Modality;Anatomy;Reasoning Type\n"
        "a;Which?;liver;hepar | the hepatic organ;x-ray;Abdomen;region\nb;Which?;spleen;;XRAY;abdomen;region\n"
    )
    (tmp_path / "answers.csv").write_text("item_id,output\na,wrong\na,Hepatic organ\nz,liver\n")
    outcome = cli("score", tmp_path / "answers.csv", "--truth", tmp_path / "items.csv", "--out", tmp_path / "run")
    assert "1 missing ids, 1 repeated ids, 1 unknown ids" in outcome.out
    assert volgrid.open_run(tmp_path / "run").summary["breakdowns"]["modality"]["X-ray"]["correct"]["mean"] == 0.5


def test_a_synonym_for_the_other_side_is_refused(tmp_path):
    items = read_lines(sparc_items(tmp_path, 2))
    items[1]["synonyms"] = ["R kidney"]
    answers = write_lines(tmp_path / "a.jsonl", [{"item_id": "q0", "output": "x"}])
    with pytest.raises(volgrid.InputError, match="line 2: the synonym 'right kidney' is the opposite"):
        volgrid.score(answers, tmp_path / "run", truth=write_lines(tmp_path / "i.jsonl", items))


def test_a_yes_or_no_may_come_with_its_reason(tmp_path):
    said = ["Yes, the skull is outside.", "No, the skull is inside the brain.", "Yes or no.", "Yes, left kidney."]
    items = [{"item_id": at, "question": "?", "reference": "Yes", "reasoning_type": "x"} for at in range(4)]
    items[3] |= {"reference": "Left kidney", "synonyms": "yes"}
    answers = write_lines(tmp_path / "a.jsonl", [{"item_id": at, "output": text} for at, text in enumerate(said)])
    run = volgrid.score(answers, tmp_path / "run", truth=write_lines(tmp_path / "items.jsonl", items))
    assert run.items["correct"].to_list() == [1, 0, 0, 0]
