"""Grounding supervision from end to end: questions, a LoRA fine-tune of SmolVLM-256M, and V-Score before and after.

python examples/finetune_vlm.py --out volgrid-finetune

It needs volgrid's `train` extra. Without --store the scans are phantom heads. Run it again to resume.
"""

import argparse
from pathlib import Path

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoProcessor, set_seed
from transformers.trainer_utils import get_last_checkpoint
from trl import SFTConfig, SFTTrainer

import volgrid
from volgrid.demo.cohort import make_store
from volgrid.report import write_report
from volgrid.supervision import write_questions, write_sft

DIALECT = "tags"
PIXELS_PER_TOKEN = 64  # along a side, in SmolVLM-256M


def save_processor(model: str, side: int, folder: Path) -> None:
    """One tile of the frames' own size. As published, SmolVLM enlarges each image and cuts it into 17 tiles."""
    edge = {"longest_edge": side}
    tile = {"size": edge, "max_image_size": edge, "image_seq_len": (side // PIXELS_PER_TOKEN) ** 2}
    AutoProcessor.from_pretrained(model, do_image_splitting=False, **tile).save_pretrained(folder)


def train(model: str, out: Path, steps: int) -> None:
    set_seed(0)
    on_cpu = not torch.accelerator.is_available()
    settings = SFTConfig(
        output_dir=str(out / "checkpoints"),
        max_steps=steps,
        per_device_train_batch_size=2,
        learning_rate=5e-4,
        warmup_steps=steps // 20,
        max_length=None,
        use_cpu=on_cpu,
        bf16=not on_cpu,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        save_steps=25,
        save_total_limit=2,
        report_to="none",
    )
    trainer = SFTTrainer(
        model,
        settings,
        train_dataset=load_dataset("json", data_files=str(out / "records/train.jsonl"), split="train"),
        processing_class=AutoProcessor.from_pretrained(out / "processor"),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules=r".*(text_model.*_proj|modality_projection\.proj)"),
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(settings.output_dir))
    trainer.save_model(str(out / "adapter.partial"))
    (out / "adapter.partial").rename(out / "adapter")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("volgrid-finetune"))
    parser.add_argument("--store", type=Path, help="a store with boxes")
    parser.add_argument("--subjects", type=int, default=120, help="how many phantoms to make, without --store")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--side", type=int, default=384, help="of a frame: a multiple of 64, up to 512")
    parser.add_argument("--steps", type=int, default=320)
    parser.add_argument("--limit", type=int, help="for a trial: ask so many held-out questions; the rest score 0")
    given = parser.parse_args()
    out, store = given.out, given.store or given.out / "store"
    questions, held_out = out / "questions.jsonl", out / "records/test-questions.jsonl"

    if not (out / "records/summary.json").exists():
        if given.store is None:
            make_store(out, given.subjects)
        save_processor(given.model, given.side, out / "processor")
        view = lambda scan: volgrid.View.of(scan.grid, size=given.side)  # noqa: E731
        keys = [] if given.store else ["*/visit-1"]  # one visit of each phantom
        write_questions(store, questions, keys=keys, levels=["image"], tasks=["localization"], view=view)
        made = write_sft(
            questions, store, out / "records", trainer="trl", dialect=DIALECT, holdout=0.12, processor=out / "processor"
        )
        print(
            f"{made.records - made.held_out} records to train on, and {made.held_out} held out. Tokens: {made.tokens}"
        )
    if not (out / "adapter").exists():
        train(given.model, out, given.steps)

    runs = []
    for name, weights in {"before": given.model, "after": str(out / "adapter")}.items():
        model = volgrid.LocalModel(weights, max_tokens=80, processor=str(out / "processor"), batch=16)
        asked = volgrid.ask(held_out, out / f"{name}.jsonl", model, store=store, dialect=DIALECT, limit=given.limit)
        if asked.failures:
            raise SystemExit("\n".join(asked.failures))
        runs.append(volgrid.score(asked.path, out / name, truth=held_out, store=store, dialect=DIALECT, model=name))

    comparison = volgrid.compare(runs, ["v_score", "v_f1"])
    print(comparison.leaderboard.select("run", "items", "^v_score.*$"))
    print(comparison.differences.select("first", "second", "score", "difference", "low", "high"))
    for run in runs:
        print(run.summary["model"], "beside the blind controls:", run.summary["margins"]["v_score"])
    write_report(runs, out / "report.html", store=store)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
