"""volgrid's own questions have their own suite, and --subjects and --where choose among them."""

import json

import pytest
from polars.testing import assert_frame_equal

import volgrid
from tests.scripted import read_lines, write_lines
from tests.supervision.conftest import read
from volgrid.asking import PythonModel
from volgrid.supervision import check_questions, write_questions, write_sft


@pytest.fixture
def answers(asked, tmp_path):
    """Every second one is right."""
    rows = [
        {"item_id": one["sample_id"], "output": one["answer"] if at % 2 else "No."}
        for at, one in enumerate(read(asked))
    ]
    return write_lines(tmp_path / "answers.jsonl", rows)


def subjects_of(questions):
    return {one["key"].partition("/")[0] for one in questions}


def test_the_benchmarks_suite_gives_the_same_items_and_adds_its_tables(asked, answers, tmp_path):
    own = volgrid.score(answers, tmp_path / "own", truth=asked)
    benchmarks = volgrid.score(answers, tmp_path / "benchmark", truth=asked, suite="sgmri-vqa")
    assert (own.summary["suite"], benchmarks.summary["suite"]) == ("questions", "sgmri-vqa")
    assert "paper" in benchmarks.summary and "paper" not in own.summary
    assert 0 < own.summary["scores"]["v_score"]["mean"] < 1
    assert_frame_equal(own.items, benchmarks.items)
    assert_frame_equal(own.boxes, benchmarks.boxes)


def test_the_published_protocol_is_the_benchmarks(clinic, asked, tmp_path):
    out = tmp_path / "a.jsonl"
    volgrid.ask(asked, out, lambda prompt: "No.", store=clinic, limit=4)
    with pytest.raises(volgrid.InputError, match="add --suite sgmri-vqa"):
        volgrid.score(out, tmp_path / "run", truth=asked, protocol="published")
    run = volgrid.score(out, tmp_path / "run", truth=asked, protocol="published", suite="sgmri-vqa")
    assert run.summary["protocol"] == "published"


def test_answers_that_the_benchmarks_suite_asked_for_are_resumed_and_scored_by_it(clinic, asked, tmp_path):
    out, model = tmp_path / "a.jsonl", PythonModel(lambda prompt: "No.", "m", resume=True)
    volgrid.ask(asked, out, model, store=clinic, suite="sgmri-vqa", limit=2)
    counts = volgrid.ask(asked, out, model, store=clinic, limit=3).counts
    assert (counts["kept"], counts["answered"]) == (2, 1)
    assert volgrid.score(out, tmp_path / "run", truth=asked).summary["suite"] == "sgmri-vqa"


def test_a_field_of_the_questions_breaks_the_scores_down(asked, answers, tmp_path):
    run = volgrid.score(answers, tmp_path / "run", truth=asked, by=["labels", "type"])
    assert run.items["type"].to_list() == [one["type"] for one in read(asked)]
    assert list(map(json.loads, run.items["labels"])) == [one["ground_truth"]["labels"] for one in read(asked)]


@pytest.mark.parametrize("with_store", [False, True])
def test_score_takes_names_commas_patterns_and_files_and_keeps_them_all(
    cli, clinic, asked, answers, tmp_path, with_store
):
    (tmp_path / "test.txt").write_text("well\n")
    chosen = ["--subjects", "a*", "--subjects", "bob, cat", "--subjects", tmp_path / "test.txt"]
    store = ["--store", clinic] if with_store else []
    assert cli("score", answers, "--truth", asked, "--out", tmp_path / "some", *chosen, *store).status == 0
    some = volgrid.open_run(tmp_path / "some")
    wanted = {"aged", "ann", "bob", "cat", "well"}
    whole = volgrid.score(answers, tmp_path / "all", truth=asked).items
    assert set(some.items["subject"]) == wanted
    assert_frame_equal(some.items, whole.filter(whole["subject"].is_in(wanted)))
    assert not {"missing_ids", "unknown_ids"} & some.summary["counts"].keys()

    refused = cli("score", answers, "--truth", asked, "--out", tmp_path / "x", "--subjects", "anne", *store)
    assert refused.status == 2 and "no subject 'anne'. Did you mean ann?" in refused.err


def test_where_needs_a_store_and_some_item(cli, clinic, asked, answers, tmp_path):
    command = ["score", answers, "--truth", asked, "--out", tmp_path / "run", "--where"]
    assert "Give --store" in cli(*command, "subject=bob").err
    assert "No item is about a selected scan" in cli(*command, "subject=unread", "--store", clinic).err
    assert cli(*command, "subject=bob", "--store", clinic).status == 0
    assert set(volgrid.open_run(tmp_path / "run").items["subject"]) == {"bob"}


def test_every_step_takes_a_store_object_and_a_subset(clinic, asked, tmp_path):
    store, chosen = volgrid.open(clinic), {"subjects": ["ann", "b*"], "where": {"subject": ["bob", "cat"]}}
    of_bob = [one for one in read(asked) if one["key"].startswith("bob/")]

    write_questions(store, tmp_path / "q.json", **chosen)
    assert subjects_of(read(tmp_path / "q.json")) == {"bob"}
    assert check_questions(store, asked, **chosen).questions == len(of_bob)
    assert write_sft(asked, store, tmp_path / "sft", **chosen).records == len(of_bob)

    steps = []
    out = tmp_path / "a.jsonl"
    volgrid.ask(asked, out, lambda prompt: "No.", store=store, progress=lambda *step: steps.append(step), **chosen)
    assert [one["item_id"] for one in read_lines(out)] == [one["sample_id"] for one in of_bob]
    assert steps[-1] == (len(of_bob), len(of_bob))
    run = volgrid.score(out, tmp_path / "run", truth=asked, store=store, progress=True, **chosen)
    assert len(run.items) == len(of_bob) and run.summary["settings"]["store"] == store.url
    assert volgrid.open_run(run) is run


def test_held_out_questions_are_of_the_subset_alone(clinic, asked, tmp_path):
    everyone = write_sft(asked, clinic, tmp_path / "all", holdout=0.5)
    tested = sorted(subjects_of(read_lines(tmp_path / "all/test-questions.jsonl")))
    kept = sorted(subjects_of(read(asked)) - {tested[0]})
    some = write_sft(asked, clinic, tmp_path / "some", holdout=0.5, subjects=kept)
    assert subjects_of(read_lines(tmp_path / "some/test-questions.jsonl")) == set(tested[1:])
    assert some.held_out < everyone.held_out


def test_the_commands_pass_their_subset_on(cli, clinic, asked, tmp_path):
    bob = ["--subjects", "b*"]
    count = sum(one["key"].startswith("bob/") for one in read(asked))
    assert cli("evidence", asked, "--store", clinic, "--out", tmp_path / "shown", *bob).status == 0
    assert len(list((tmp_path / "shown").glob("*/prompt.txt"))) == count
    assert f"Wrote {count} records" in cli("sft", asked, "--store", clinic, "--out", tmp_path / "sft", *bob).out
    assert f"Questions: {count}." in cli("questions", clinic, "--check", asked, *bob).out
    assert "about 1 scan " in cli("questions", clinic, "--out", tmp_path / "q.json", *bob).out


def test_render_takes_the_end_of_a_key_with_a_subset(cli, clinic, tmp_path):
    assert cli("render", clinic, "bob/1/T2", "--out", tmp_path / "whole").status == 0
    assert cli("render", clinic, "T2", "--subjects", "b*", "--out", tmp_path / "end").status == 0
    assert (tmp_path / "end/frame_001.png").read_bytes() == (tmp_path / "whole/frame_001.png").read_bytes()
    assert "2 selected scans are 'T2'" in cli("render", clinic, "T2", "--subjects", "a*", "--out", tmp_path / "x").err
    assert "no selected scan" in cli("render", clinic, "ann/1/T2", "--subjects", "bob", "--out", tmp_path / "x").err
