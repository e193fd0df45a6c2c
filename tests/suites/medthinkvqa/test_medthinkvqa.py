import json

import polars as pl
import pytest
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score, matthews_corrcoef

import volgrid
from tests.scripted import Raw, by_id, read_lines, write_lines
from tests.suites.invented import OPTIONS, leaks, medthink_case, medthink_cases
from volgrid.suites.medthinkvqa.people import error_types
from volgrid.suites.medthinkvqa.replies import cleaned
from volgrid.suites.medthinkvqa.steps import split_plainly


def submit(tmp_path, changes, **options):
    cases = [medthink_case(number, **change) for number, change in enumerate(changes)]
    return volgrid.score(write_lines(tmp_path / "submission.jsonl", cases), tmp_path / "run", **options)


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ("<think>A?</think><answer> C </answer>", "C"),
        ("<answer>B</answer><answer>C</answer>", "B"),
        ("<ANSWER>C", "C"),
        ("&lt;answer&gt;C&lt;/answer&gt;", "C"),
        ("<think>A?</think>C", "C"),
        ("<think>so C", ""),
        ("maybe A</think>C", "maybe AC"),
        ("C<|im_end|>", "C"),
    ],
)
def test_reply_clean_up(reply, result):
    assert cleaned(reply) == result


@pytest.mark.parametrize(
    ("protocol", "letters"),
    [("published", ["C", "C", None, None, "C", None, None, None, "C"]), ("corrected", [*"CCCCCC", None, None, "C"])],
)
def test_no_reading_gives_a_false_letter(tmp_path, protocol, letters):
    values = [
        "C",
        " c ",
        "C. Meningioma",
        "(C)",
        "meningioma",
        "Answer: C",
        "F",
        "",
        "<think>A?</think><answer> C </answer>",
    ]
    run = submit(tmp_path, [{"prediction": value} for value in values], protocol=protocol)
    assert run.items["prediction"].to_list() == letters
    assert run.summary["scores"]["correct"]["mean"] == letters.count("C") / len(values)
    assert ("--protocol corrected" in str(run.summary["notes"])) == (protocol == "published")


@pytest.mark.parametrize(
    ("right", "shown"), [(412, 57.2), (398, 55.3), (395, 54.9), (311, 43.2), (229, 31.8), (151, 21.0)]
)
def test_accuracy_is_over_all_cases(tmp_path, right, shown):
    truth = write_lines(tmp_path / "test.jsonl", map(medthink_case, range(720)))
    run = submit(tmp_path, [{"prediction": "C"}] * right + [{"prediction": "A", "correct_answer": "A"}], truth=truth)
    assert round(100 * run.summary["scores"]["correct"]["mean"], 1) == shown
    assert run.summary["counts"]["missing_ids"] == 719 - right


def test_plain_splitting():
    assert split_plainly("Dural mass. It enhances; no oedema\n- So C") == [
        "Dural mass.",
        "It enhances",
        "no oedema",
        "So C",
    ]
    assert len(split_plainly("One. " * 40)) == 15


def model(sent):
    steps = {
        "step1_per_image_findings": ["a dural mass"] * len(sent.images),
        "step2_integrated_summary": "masses enhance",
    }
    steps |= {
        "step3_differential_reasoning": "It is dural. It is cystic. So meningioma.",
        "discussion": "Background: x.",
    }
    return f"```json\n{json.dumps(steps | {'answer': 'C' if sent.images or '1 months' in sent.text else 'A'})}\n```"


def judge(sent):
    shown = sent.material
    if "explanation" in shown:
        return {"steps": shown["explanation"].split(". ")} if "0" in shown["title"] else "no JSON"
    if "model_discussion" in shown:
        sections = [
            {"name": "Background", "sentences": 4, "correct_sentences": 3},
            {"name": "Outcome", "sentences": 1, "correct_sentences": 0},
        ]
        names = (
            "disease_definition",
            "clinical_manifestation",
            "imaging_findings",
            "diagnostic_reasoning",
            "transferable_learning",
        )
        return {"sections": sections, "teaching": dict(zip(names, (2, 2, 1, 1, 0), strict=True))}
    assert shown["image_captions"][0] == "SECRET dural mass 1"
    check = {"is_critical": True, "explanation": "ok", "error_types": ["Image Understanding Err"]}
    verdicts = [check | {"is_factual": "cystic" not in step} for step in [*shown["steps"].values(), "surplus"]]
    return {"verdicts": verdicts[:1] if "2" in shown["title"] else verdicts}


def test_from_ask_to_compare_and_audit(scripted, tmp_path, cli):
    cases, scripted.reply = medthink_cases(tmp_path), model
    for name, ablations in (("all", ["with-discussion"]), ("text", ["no-images"])):
        volgrid.ask(cases, tmp_path / f"{name}.jsonl", scripted.server(name, concurrency=1), ablations=ablations)
    assert ([len(sent.images) for sent in scripted.sent], leaks(scripted)) == ([2, 5, 1, 0, 0, 0], [])
    assert [image[0, 0] for image in scripted.sent[1].images] == [40, 80, 120, 160, 200]
    scripted.reply = judge
    (labels := tmp_path / "people.csv").write_text(
        "title,clinical_history,step1,human_factual1,human_factual2,human_factual3,human_critical2,human_error_types2\n"
        "CASE number 0,Headache  for 0 months.,x,yes,incorrect,N,critical,image / Reasoning\n"
        "Case number 1,Headache for 1 months.,x,1,0,,no,senario\n"
    )
    run = volgrid.score(
        tmp_path / "all.jsonl", tmp_path / "all", truth=cases, judge=scripted.server(), step_labels=labels
    )
    scores, rouge = (
        {name: one["mean"] for name, one in run.summary["scores"].items()},
        RougeScorer(["rougeL"], use_stemmer=True),
    )
    assert scores == pytest.approx(
        {"correct": 1, "step_accuracy": 2 / 3, "discussion_correctness": 0.375, "discussion_teaching": 0.6}
        | {"findings_rouge_l": rouge.score("SECRET dural mass 1", "a dural mass")["rougeL"].fmeasure}
        | {"summary_rouge_l": rouge.score(medthink_case(0)["IMAGING_FINDINGS"], "masses enhance")["rougeL"].fmeasure}
    )
    assert (by_id(run, "step_accuracy")["Case number 2"], run.summary["judge"]["ungraded"]) == (None, 1)
    assert run.summary["steps"]["error_type_counts"]["Image Understanding Err"] == 2
    people, judged, found = [1, 0, 0, 1, 0], [1, 0, 1, 1, 0], run.summary["step_agreement"]
    assert (found["cohens_kappa"], found["phi_mcc"]) == pytest.approx(
        (cohen_kappa_score(people, judged), matthews_corrcoef(people, judged))
    )
    assert found["confusion"] == {"tp": 2, "tn": 2, "fp": 1, "fn": 0}
    assert found["critical_error_type_counts"] == {"Image Understanding Err": 1, "Reasoning Err": 1}
    assert (found["critical_step_ratio"], found["error_type_counts"]["Clinical Scenario Err"]) == (0.2, 1)
    probe = volgrid.score(tmp_path / "text.jsonl", tmp_path / "text", truth=cases)
    assert volgrid.compare([run, probe]).differences["difference"].to_list() == pytest.approx([2 / 3])
    assert cli("audit", cases, "--out", tmp_path / "audit", "--probe", probe.path).status == 0
    assert pl.read_csv(tmp_path / "audit/audit.csv")["text_solvable"].to_list() == [False, True, False]
    assert "not a text-only" in cli("audit", cases, "--out", tmp_path / "audit", "--probe", run.path).err


def test_peoples_error_types():
    assert error_types("image reasoning; Knowledge|other") == ["Reasoning Err", "Medical Knowledge Err", "other"]


def test_ablations_show_just_what_they_name(scripted, tmp_path):
    cases, shown = medthink_cases(tmp_path, [5]), {}
    for name in ("images-20", "images-60", "caption-hints", "summary-hint", "options-only"):
        volgrid.ask(cases, tmp_path / f"{name}.jsonl", scripted.server(), ablations=[name])
        shown[name] = scripted.sent[-1]
    few, more = ({int(image[0, 0]) for image in shown[name].images} for name in ("images-20", "images-60"))
    assert (len(few), len(more), few < more) == (1, 3, True)
    assert [(sent.text.count("SECRET"), "Headache" in sent.text) for sent in shown.values()] == [
        (0, True),
        (0, True),
        (5, True),
        (1, True),
        (0, False),
    ]


def test_findings_are_compared_with_the_images_that_were_shown(scripted, tmp_path):
    cases = medthink_cases(tmp_path, [5])
    scripted.reply = lambda sent: {
        "step1_per_image_findings": [f"secret dural mass {round(one[0, 0] / 40)}" for one in sent.images]
    }
    volgrid.ask(cases, tmp_path / "a.jsonl", scripted.server(), ablations=["images-40"])
    assert volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=cases).items["findings_rouge_l"].to_list() == [1]


def test_parquet_with_embedded_images_and_unused_slots(scripted, tmp_path):
    rows = read_lines(medthink_cases(tmp_path, [1, 2]))
    for row in rows:
        row |= {
            name[:8]: {"bytes": (tmp_path / path).read_bytes(), "path": path}
            for name, path in row.items()
            if name.endswith("_path")
        }
    (tmp_path / "elsewhere").mkdir()
    pl.DataFrame(rows).with_columns(image_03_path=pl.lit("")).write_parquet(
        cases := tmp_path / "elsewhere/test.parquet"
    )
    volgrid.ask(cases, tmp_path / "a.jsonl", scripted.server(concurrency=1))
    assert ([len(sent.images) for sent in scripted.sent], leaks(scripted)) == ([1, 2], [])
    assert volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=cases).items["prediction"].to_list() == [
        "A",
        "A",
    ]


def test_a_submission_with_steps_and_radcliq(tmp_path):
    steps = {"step1_per_image_findings": ["secret dural mass 1"], "step3_differential_reasoning": "Because."}
    run = submit(
        tmp_path, [{"prediction": "C", "prediction_twi": steps, "radcliq": 1.5}, {"prediction": "B", "radcliq": 2.5}]
    )
    assert run.items["findings_rouge_l"].to_list() == [0.5, 0]
    assert (run.summary["radcliq"]["mean"], run.summary["counts"]["rationales_that_need_a_judge"]) == (2, 1)


def test_leak_and_length_audits(scripted, tmp_path, cli):
    histories = ["Known MENINGIOMA.", "Suspected GBM.", "Headache.", "Fits."]
    cases = [medthink_case(at, CLINICAL_HISTORY=text, correct_answer="CBBB"[at]) for at, text in enumerate(histories)]
    replies = {"Suspected GBM.": {"leaked_options": ["B"], "level": 2}, "Fits.": Raw(500)}
    scripted.reply = lambda sent: replies.get(sent.material["history"], {"leaked_options": [], "level": 0})
    judged = ["--judge", scripted.url, "--judge-model", "j", "--retries", 0]
    assert cli("audit", write_lines(tmp_path / "c.jsonl", cases), "--out", tmp_path, *judged).status == 1
    assert pl.read_csv(tmp_path / "audit.csv").select("has_leak", "leak_level").rows() == [
        (True, 3),
        (True, 2),
        (False, 0),
        (None, None),
    ]
    assert json.loads((tmp_path / "audit.json").read_text())["longest_is_correct"]["p"] == binomtest(3, 4, 0.2).pvalue
    assert scripted.sent[0].material["options"] == OPTIONS
    assert not leaks(scripted)


def test_the_model_writes_hints_unaided_and_then_answers_with_them(scripted, cli, tmp_path):
    cases, out, both = medthink_cases(tmp_path, [5, 2]), tmp_path / "a.jsonl", ["own-captions", "own-summary"]
    own = {"Write the findings": "<think>hm</think>1. A $history spot", "Summarise": "One spot"}
    scripted.reply = lambda sent: next((text for cue, text in own.items() if cue in sent.text), "C")
    volgrid.ask(cases, out, scripted.server(concurrency=1), ablations=[*both, "images-20"])
    assert [(len(sent.images), "Meningioma" in sent.text) for sent in scripted.sent[:3]] == [
        (5, False),
        (5, False),
        (1, True),
    ]
    assert "each image:\n1. A $history spot\n" in scripted.sent[2].text and "One spot" in scripted.sent[2].text
    run = volgrid.score(out, tmp_path / "run", truth=cases)
    assert run.items["correct"].to_list() == [1, 1] and not run.summary["counts"].get("repeated_ids")
    assert volgrid.ask(cases, out, scripted.server(), ablations=[*both, "images-20"]).counts == {"kept": 6}
    assert leaks(scripted) == []

    assert cli("evidence", cases, "--out", tmp_path / "seen", "--ablation", "own-summary").status == 0
    assert sum("[the reply to own-summary]" in path.read_text() for path in tmp_path.rglob("prompt.txt")) == 2


def test_a_case_whose_hint_failed_is_not_asked_without_it(scripted, tmp_path):
    cases, out = medthink_cases(tmp_path, [1, 1]), tmp_path / "a.jsonl"
    scripted.reply = lambda sent: Raw(400) if "for 0 months" in sent.text else "C"
    assert len(volgrid.ask(cases, out, scripted.server(), ablations=["own-summary"]).failures) == 1
    assert len(scripted.sent) == 3
    assert volgrid.score(out, tmp_path / "run", truth=cases).summary["counts"]["missing_ids"] == 1
