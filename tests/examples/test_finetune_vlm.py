import runpy
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoProcessor

import volgrid
from tests.scripted import read_lines

pytestmark = [pytest.mark.slow, pytest.mark.torch]

EXAMPLE = Path(__file__).parents[2] / "examples/finetune_vlm.py"


def test_two_steps_of_the_real_model_are_trained_asked_and_scored(shared_data, tmp_path, monkeypatch):
    options = ["--out", str(tmp_path), "--steps", "2", "--limit", "2"]
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, str(shared_data / "glioma"), *options])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    records = [record for name in ("plain", "mirrored") for record in read_lines(tmp_path / name / "train.jsonl")]
    trained = {Path(record["images"][0]).parts[-4] for record in records}
    tested = set(volgrid.open_run(tmp_path / "run").items["subject"])
    assert trained and tested and trained.isdisjoint(tested)
    weights = load_file(tmp_path / "adapter/adapter_model.safetensors")
    assert all(weight.any() for name, weight in weights.items() if "lora_B" in name)  # they start at 0
    assert (tmp_path / "report.html").is_file()

    # On a held-out patient, the saved base model's longest image token lies on the tumour.
    record = max(read_lines(tmp_path / "plain/test.jsonl"), key=lambda one: example["boxed_shares"](one).sum())
    processor = AutoProcessor.from_pretrained(tmp_path / "base").image_processor
    model = AutoModelForImageTextToText.from_pretrained(tmp_path / "base").model
    pixels = processor([Image.open(record["images"][0]).convert("RGB")], return_tensors="pt")["pixel_values"][0]
    with torch.no_grad():
        lengths = model.connector(model.vision_model(pixels).last_hidden_state)[0].norm(dim=1)
    shares = example["boxed_shares"](record).view(4, 4, 4, 4).mean(dim=(1, 3)).flatten()
    assert shares[lengths.argmax()] > 0.5

    answers = read_lines(tmp_path / "answers.jsonl")
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert read_lines(tmp_path / "answers.jsonl") == answers and len(answers) == 2
