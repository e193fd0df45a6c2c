"""The records in TRL's own trainers, with a tiny random model of SmolVLM's class and its real processor."""

import json
import runpy

import pytest
from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from tests.scripted import read_lines
from tests.supervision.conftest import read
from volgrid.answers import DIALECTS
from volgrid.geometry import Boxes
from volgrid.rewards import GroundingReward
from volgrid.supervision import write_sft

pytestmark = pytest.mark.torch

QUIET = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}


@pytest.fixture(scope="module")
def mixed(asked, tmp_path_factory):
    """At each level: a question with boxes, one that has none to mark, and one of another task."""
    kinds = {}
    for q in read(asked):
        if q["key"] in ("ann/1/T2", "well/1/T2") or "slice_num" in q:
            boxed = bool(q["ground_truth"].get("bboxes")) if q["task"] == "localization" else None
            kinds.setdefault((boxed, "slice_num" in q), q)
    (path := tmp_path_factory.mktemp("mixed") / "q.json").write_text(json.dumps([*kinds.values()]))
    assert len(kinds) >= 5
    return path


def dataset(path):
    kind = "parquet" if path.suffix == ".parquet" else "json"
    return load_dataset(kind, data_files=str(path), split="train", cache_dir=str(path.parent / "cache"))


def perfect(q, dialect):
    boxes = q["ground_truth"].get("bboxes", [])
    xywh = [[box[name] for name in ("x", "y", "width", "height")] for box in boxes]
    return DIALECTS[dialect].write(Boxes.from_xywh(xywh, frame=[box.get("frame", 0) for box in boxes]), q["image_size"])


def test_sft_learns_the_answers_tokens_and_no_others(clinic, mixed, tiny_model, tmp_path):
    prepared, batches = write_sft(mixed, clinic, tmp_path, trainer="trl", processor=tiny_model), []

    class Watched(SFTTrainer):
        def compute_loss(self, model, inputs, *more, **named):
            batches.append(dict(inputs))
            return super().compute_loss(model, inputs, *more, **named)

    settings = SFTConfig(str(tmp_path / "out"), per_device_train_batch_size=prepared.records, **QUIET)
    trainer = Watched(str(tiny_model), settings, train_dataset=dataset(tmp_path / "train.jsonl"))
    assert 0 < trainer.train().training_loss < 20
    [batch], tokenizer = batches, trainer.processing_class.tokenizer
    learnt = [row[row != -100] for row in batch["labels"]]
    assert sorted(map(tokenizer.decode, learnt)) == sorted(f" {q['answer']}<end_of_utterance>\n" for q in read(mixed))
    frames = sum(len(q["view"]["slices"]) for q in read(mixed))
    assert (batch["input_ids"] == trainer.model.config.image_token_id).sum() == 4 * frames
    lengths = sorted(batch["attention_mask"].sum(1).tolist())
    longest = max(map(len, learnt))
    assert prepared.tokens == {"median": lengths[len(lengths) // 2], "most": lengths[-1], "most_in_an_answer": longest}


def test_grpo_rewards_its_completions_with_no_glue(clinic, mixed, tiny_model, tmp_path):
    prepared, calls = write_sft(mixed, clinic, tmp_path, trainer="grpo", dialect="medgemma"), []
    located = {q["sample_id"]: q for q in read(mixed) if q["task"] == "localization"}
    assert prepared.records == len(located) and "left out" in prepared.notes[0]

    def watch(completions, **columns):
        calls.append(columns)
        return [float(at % 2) for at in range(len(completions))]

    sizes = {"num_generations": 2, "per_device_train_batch_size": 2 * len(located), "max_completion_length": 3}
    settings = GRPOConfig(str(tmp_path / "out"), logging_steps=1, **sizes, **QUIET)
    trainer = GRPOTrainer(str(tiny_model), [GroundingReward(), watch], settings, dataset(tmp_path / "train.jsonl"))
    trainer.train()
    logged, [columns] = trainer.state.log_history[0], calls
    assert logged["rewards/grounding_reward/mean"] == 0 and logged["grad_norm"] > 0
    assert sorted(columns["id"]) == sorted([*located] * 2)
    right = [[{"role": "assistant", "content": perfect(located[name], "medgemma")}] for name in columns["id"]]
    assert GroundingReward()(right, **columns) == pytest.approx([1] * len(right), abs=0.01)


def test_verls_parquet_loads_and_is_rewarded_by_the_file_beside_it(clinic, mixed, tmp_path):
    write_sft(mixed, clinic, tmp_path, trainer="verl", dialect="gemini")
    compute_score = runpy.run_path(str(tmp_path / "reward.py"))["compute_score"]
    located = [q for q in read(mixed) if q["task"] == "localization"]
    for row, q in zip(dataset(tmp_path / "train.parquet"), located, strict=True):
        assert row["prompt"][1]["content"].count("<image>") == len(row["images"]) == len(q["view"]["slices"])
        assert all((tmp_path / one["image"].removeprefix("file://")).is_file() for one in row["images"])
        given = {"ground_truth": row["reward_model"]["ground_truth"], "extra_info": row["extra_info"]}
        scores = [compute_score(row["data_source"], text, **given) for text in (perfect(q, "gemini"), "Hm.")]
        assert scores == pytest.approx([1, 0], abs=0.01)


def test_the_command_tells_the_tokens(clinic, mixed, tiny_model, cli, tmp_path):
    done = cli("sft", mixed, "--store", clinic, "--out", tmp_path, "--processor", tiny_model)
    assert f"most {read(tmp_path / 'summary.json')['tokens']['most']:,}." in done.out
    assert len(read_lines(tmp_path / "train.jsonl")) == len(read(mixed))
    done = cli("sft", mixed, "--store", clinic, "--out", tmp_path, "--processor", tmp_path / "frames")
    assert done.status == 2 and "cannot be loaded" in done.err
