import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import volgrid
from tests.scripted import write_lines


def run_of(tmp_path, model, right, first=0):
    ids = [f"q{first + at}" for at in range(len(right))]
    items = [{"item_id": name, "question": "?", "reference": "liver", "reasoning_type": "region"} for name in ids]
    answers = [{"item_id": name, "output": "liver" if one else "lung"} for name, one in zip(ids, right, strict=True)]
    out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
    return volgrid.score(
        write_lines(tmp_path / "a.jsonl", answers), out, truth=write_lines(tmp_path / "i.jsonl", items), model=model
    )


def table(first, second):
    return np.bincount(2 * first + second, minlength=4).reshape(2, 2)


def test_paired_tests_with_their_correction(tmp_path):
    right = np.random.default_rng(0).random((3, 200)) < [[0.5], [0.8], [0.6]]
    result = volgrid.compare([run_of(tmp_path, name, flags) for name, flags in zip("abc", right, strict=True)])
    assert result.leaderboard.select("rank", "run").rows() == [(1, "b"), (2, "c"), (3, "a")]
    pairs = [(1, 2), (1, 0), (2, 0)]
    p_values = [mcnemar(table(right[one], right[other])).pvalue for one, other in pairs]
    assert result.differences["difference"].to_list() == pytest.approx(
        [right[one].mean() - right[other].mean() for one, other in pairs]
    )
    assert result.differences["p"].to_list() == pytest.approx(p_values)
    assert result.differences["p_holm"].to_list() == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize(("first", "tests"), [(5, ["McNemar", "chi-square"]), (100, ["chi-square"])])
def test_runs_on_other_items_get_chi_square(tmp_path, first, tests):
    result = volgrid.compare([run_of(tmp_path, "a", [1] * 9 + [0]), run_of(tmp_path, "b", [1, 0] * 10, first)])
    assert result.differences["test"].to_list() == tests
    assert result.differences["p"][-1] == pytest.approx(chi2_contingency([[9, 1], [10, 10]], correction=False).pvalue)
    assert result.notes


def test_many_answers_about_one_patient_count_as_one_patient(tmp_path):
    """McNemar's test would give 40 items that all favour one run p = 2e-12. Four patients give 2 in 16."""
    items = [
        {"item_id": f"q{at}", "question": "?", "reference": "liver", "reasoning_type": "region", "patient": at % 4}
        for at in range(40)
    ]
    runs, truth = [], write_lines(tmp_path / "items.jsonl", items)
    for said in ("liver", "lung"):
        answers = write_lines(
            tmp_path / f"{said}.jsonl", [{"item_id": one["item_id"], "output": said} for one in items]
        )
        runs.append(volgrid.score(answers, tmp_path / said, truth=truth, resample_by="patient"))
    assert volgrid.compare(runs).differences.select("test", "p").row(0) == ("sign-flip", pytest.approx(1 / 8, abs=0.01))


def test_names_stay_text_in_the_leaderboard(tmp_path, cli):
    runs = [run_of(tmp_path, name, flags).path for name, flags in (("=SUM(A1)", [1, 1]), ("<b>|[x](y)\x1b", [1, 0]))]
    outcome = cli("compare", *runs, "--out", tmp_path / "board")
    assert (outcome.status, "\x1b" in outcome.out) == (0, False)
    assert pl.read_csv(tmp_path / "board/leaderboard.csv")["run"][0] == "'=SUM(A1)"
    assert r"\<b\>\|[x]\(y)" in (tmp_path / "board/leaderboard.md").read_text()


def test_a_damaged_missing_or_newer_run_is_named(tmp_path, cli):
    run = run_of(tmp_path, "a", [1, 0])
    assert "is not a run" in cli("compare", tmp_path / "none").err
    assert "given twice" in cli("compare", run.path, run.path).err
    assert "No run has the score 'x'" in cli("compare", run.path, "--score", "x").err
    items = run.path / "items.parquet"
    items.write_bytes(bytes(items.stat().st_size))
    assert "items.parquet is missing, damaged" in cli("compare", run.path, run_of(tmp_path, "b", [1, 1]).path).err
    items.write_bytes(b"PAR1")
    assert "damaged" in cli("compare", run.path).err
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"format_version": 2}))
    assert "run format 2" in cli("compare", run.path).err


def test_a_folder_of_other_files_is_not_overwritten(tmp_path):
    (tmp_path / "run1").mkdir()
    (tmp_path / "run1/summary.json").write_text("{}")
    with pytest.raises(volgrid.InputError, match="not as volgrid score wrote it"):
        run_of(tmp_path, "a", [1])
    assert (tmp_path / "run1/summary.json").read_text() == "{}"


def test_a_run_of_format_1_opens_whole(cli, tmp_path):
    run = volgrid.open_run(Path(__file__).with_name("format-1"))
    assert run.items.select("item_id", "status", "v_score").rows() == [("a", "read", 0.5), ("b", "read", 0)]
    assert run.boxes.select("item_id", "side", "cause").rows() == [
        ("a", "reference", "hit"),
        ("b", "reference", "missed"),
        ("a", "predicted", "hit"),
    ]
    assert volgrid.compare([run]).leaderboard["v_score"].to_list() == [0.25]
    assert cli("report", run.path, "--out", tmp_path / "report.html").status == 0
