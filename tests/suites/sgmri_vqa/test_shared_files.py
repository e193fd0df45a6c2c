"""The six simulated inference files, against the values of the benchmark's own scorer."""

import gzip
import json

import pytest

import volgrid

CLEAN = ["tags", "sft-json", "qwen2-vl", "qwen3-vl", "gemini"]


def load(shared_data, name, kind):
    return json.loads(gzip.decompress((shared_data / "sgmri-vqa" / f"sim-{name}_{kind}.json.gz").read_bytes()))


def scored(shared_data, name, out, **options):
    run = volgrid.score(shared_data / "sgmri-vqa" / f"sim-{name}_inference.json.gz", out, **options)
    return run, {row["item_id"]: row for row in run.items.iter_rows(named=True)}


@pytest.mark.parametrize("name", [*CLEAN, "messy"])
def test_published_protocol_gives_the_published_values(shared_data, tmp_path, name):
    expected = load(shared_data, name, "expected")
    run, items = scored(shared_data, name, tmp_path)
    assert run.summary["protocol"] == "published"
    for score in ("a_score", "v_score", "map"):
        wanted = {key: item[score] for key, item in expected["items"].items() if item.get(score) is not None}
        found = {key: item[score] for key, item in items.items() if item[score] is not None}
        assert found == pytest.approx(wanted, abs=1e-9, rel=0), score
        if wanted:
            assert run.summary["scores"][score]["count"] == expected["aggregates"][score]["count"]
            assert run.summary["scores"][score]["mean"] == pytest.approx(expected["aggregates"][score]["mean"])
    names = {"P": "precision", "R": "recall", "F1": "f1"}
    for key, value in expected["aggregates"]["detection"].items():
        short, level = key.split("@")
        assert run.summary["scores"][f"{names[short]}@{level}"]["mean"] == pytest.approx(value)
    for column, groups in expected["breakdowns"].items():
        for group, scores in groups.items():
            for score, value in scores.items():
                if value.get("count"):
                    found = run.summary["breakdowns"][column.removeprefix("by_")][group][score]
                    assert found["mean"] == pytest.approx(value["mean"])


@pytest.mark.parametrize("name", CLEAN)
def test_corrected_protocol_infers_the_dialect_and_gives_what_was_meant(shared_data, tmp_path, name):
    expected = load(shared_data, name, "expected")["items"]
    run, items = scored(shared_data, name, tmp_path, protocol="corrected", image_size=(320, 320))
    assert run.summary["settings"]["dialect"] == name
    meant = {key: item["v_score_meant"] for key, item in expected.items() if "v_score_meant" in item}
    assert len(meant) > 100
    assert {key: items[key]["v_score"] for key in meant} == pytest.approx(meant, abs=1e-9, rel=0)


@pytest.mark.parametrize("name", ["gemini", "sft-json", "messy"])
def test_a_published_run_says_when_the_protocols_disagree(shared_data, tmp_path, cli, name):
    outcome = cli("score", shared_data / "sgmri-vqa" / f"sim-{name}_inference.json.gz", "--out", tmp_path)
    assert outcome.status == 0
    assert "--protocol corrected" in outcome.out


def test_json_lines_give_the_same_items(shared_data, tmp_path):
    lines = "\n\n".join(map(json.dumps, load(shared_data, "messy", "inference")["results"]))
    (tmp_path / "messy.jsonl").write_text(lines)
    whole, _ = scored(shared_data, "messy", tmp_path / "whole")
    assert (
        volgrid.score(tmp_path / "messy.jsonl", tmp_path / "lines").items.drop("line").equals(whole.items.drop("line"))
    )
