import runpy
from pathlib import Path

import pytest
from safetensors.torch import load_file

import volgrid
from tests.scripted import read_lines

pytestmark = [pytest.mark.slow, pytest.mark.torch]

EXAMPLE = Path(__file__).parents[2] / "examples/finetune_vlm.py"


def test_two_steps_of_the_real_model_are_trained_asked_and_scored(tmp_path, monkeypatch):
    options = ["--subjects", "4", "--side", "64", "--steps", "2", "--limit", "1"]
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, "--out", str(tmp_path), *options])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    trained = {Path(record["images"][0]).parts[-4] for record in read_lines(tmp_path / "records/train.jsonl")}
    tested = {key.partition("/")[0] for key in volgrid.open_run(tmp_path / "after").items["volume_id"]}
    assert trained and tested and trained.isdisjoint(tested)
    weights = load_file(tmp_path / "adapter/adapter_model.safetensors")
    assert all(weight.any() for name, weight in weights.items() if "lora_B" in name)  # they start at 0
    [before], [after] = (read_lines(tmp_path / f"{name}.jsonl") for name in ("before", "after"))
    assert before["prompt_tokens"] == after["prompt_tokens"] and before["output"] != after["output"]
    assert (tmp_path / "report.html").is_file()

    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert read_lines(tmp_path / "after.jsonl") == [after]
