"""Teaches SmolVLM-256M where a glioma lies: questions, training records, a LoRA fine-tune, and V-Score on new patients.

python examples/finetune_vlm.py kaggle_3m

The folder is the LGG Segmentation Dataset of Buda, Saha and Mazurowski (2019), which they publish on Kaggle as
mateuszbuda/lgg-mri-segmentation: 110 patients of The Cancer Imaging Archive's TCGA-LGG collection, with their masks.
It needs volgrid's `train` extra. Run it again to resume.
"""

import argparse
from pathlib import Path

import torch
from datasets import Dataset, load_dataset
from peft import LoraConfig
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, set_seed
from transformers.trainer_utils import get_last_checkpoint
from trl import SFTConfig, SFTTrainer

import volgrid
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.store import Scan
from volgrid.supervision import write_questions, write_sft

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DIALECT = "llava"  # every number has two decimals, so its first digit always means the same
PROMPTS = 'system = ""\nquestion = "Where is the tumour?"\n'
SIDE, PATCH = 256, 16  # in pixels
PATCHES_PER_TOKEN = 16
ENCODER_LAYERS = 4  # of 12. At this size the later ones keep less of where things are
FITTED_SLICES = 600
PLAIN_LENGTH, TUMOUR_LENGTH = 60, 100  # of an image token, and of what a patch full of tumour adds to it


def write_records(out: Path) -> None:
    """Each slice as it is and mirrored. The same seed holds out the same patients of both."""
    (out / "prompts.toml").write_text(PROMPTS)
    for name, mirrored in (("plain", False), ("mirrored", True)):

        def view(scan: Scan, mirrored: bool = mirrored) -> volgrid.View:
            return volgrid.View.of(scan.grid, size=SIDE).replace(flips=(False, mirrored))

        questions = out / f"{name}.jsonl"
        write_questions(out / "store", questions, levels=["image"], tasks=["localization"], view=view)
        options = {"trainer": "trl", "dialect": DIALECT, "prompts": out / "prompts.toml", "holdout": 0.2}
        made = write_sft(questions, out / "store", out / name, **options)
        print(f"{name}: {made.records - made.held_out:,} records to train on, and {made.held_out:,} held out")


def boxed_shares(record: dict) -> torch.Tensor:
    """How much of each patch lies in the boxes of the record's answer."""
    boxes = volgrid.parse_boxes(record["completion"][0]["content"][0]["text"], DIALECT, (SIDE, SIDE))
    inside = torch.zeros(1, SIDE, SIDE)
    for x1, y1, x2, y2 in boxes.corners.round().astype(int).tolist():
        inside[0, y1:y2, x1:x2] = 1
    return torch.nn.functional.avg_pool2d(inside, PATCH).flatten()


@torch.no_grad()
def save_base(records: Dataset, folder: Path) -> None:
    """SmolVLM with one small tile, a shorter vision encoder, and a connector that passes on where the boxes are."""
    edge = {"longest_edge": SIDE}
    tokens = (SIDE // PATCH) ** 2 // PATCHES_PER_TOKEN
    tile = {"size": edge, "max_image_size": edge, "image_seq_len": tokens, "do_image_splitting": False}
    processor = AutoProcessor.from_pretrained(MODEL, **tile)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype="float32")
    encoder, connector = model.model.vision_model, model.model.connector
    del encoder.encoder.layers[ENCODER_LAYERS:]
    model.config.vision_config.num_hidden_layers = ENCODER_LAYERS

    sample = records.shuffle(seed=0).select(range(min(len(records), FITTED_SLICES)))
    features = []
    for record in sample:
        pixels = processor.image_processor([Image.open(record["images"][0]).convert("RGB")], return_tensors="pt")
        features.append(encoder(pixels["pixel_values"][0]).last_hidden_state[0])
    patches = torch.cat(features)
    shares = torch.cat([boxed_shares(record) for record in sample])
    # Ridge regression from a patch's features to how much of it is tumour.
    penalty = 1e-4 * len(patches) * torch.eye(patches.shape[1])
    tumour = torch.linalg.solve((patches.T @ patches + penalty).double(), (patches.T @ shares).double()).float()

    # The connector joins 16 patches into a token. Each patch's estimate gets a direction of its own in that token.
    weight = connector.modality_projection.proj.weight
    weight *= PLAIN_LENGTH / connector(features[0][None]).norm(dim=-1).mean()
    directions = torch.linalg.qr(torch.randn(len(weight), PATCHES_PER_TOKEN)).Q
    weight += TUMOUR_LENGTH * directions @ torch.block_diag(*[tumour] * PATCHES_PER_TOKEN)

    partial = folder.with_suffix(".partial")
    processor.save_pretrained(partial)
    model.save_pretrained(partial)
    partial.rename(folder)


def train(records: Dataset, out: Path, steps: int) -> None:
    on_cpu = not torch.accelerator.is_available()
    settings = SFTConfig(
        output_dir=str(out / "checkpoints"),
        max_steps=steps,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        adam_beta2=0.98,
        max_grad_norm=0.5,
        lr_scheduler_type="warmup_stable_decay",
        lr_scheduler_kwargs={"num_decay_steps": steps // 2, "decay_type": "linear"},
        warmup_steps=steps // 40,
        max_length=None,
        use_cpu=on_cpu,
        bf16=not on_cpu,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        logging_steps=50,
        save_steps=50,
        save_total_limit=2,
        report_to="none",
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*_proj")
    trainer = SFTTrainer(str(out / "base"), settings, train_dataset=records, peft_config=lora)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(settings.output_dir))
    trainer.save_model(str(out / "adapter.partial"))
    (out / "adapter.partial").rename(out / "adapter")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the cohort's folder")
    parser.add_argument("--out", type=Path, default=Path("volgrid-finetune"))
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--limit", type=int, help="for a trial: ask so many held-out questions; the rest score 0")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    store, held_out = out / "store", out / "plain/test-questions.jsonl"
    set_seed(0)

    if not (out / "mirrored/summary.json").exists():
        # The files state no spacing. This is the usual one of such scans, and no score depends on it.
        told = {"spacing": (5, 1, 1), "channels": ["T1", "FLAIR", "T1c"], "mask_of": "FLAIR", "names": {255: "tumour"}}
        ingest(arguments.data, store, boxes_from="mask", **told)
        write_records(out)
    files = [str(out / name / "train.jsonl") for name in ("plain", "mirrored")]
    records = load_dataset("json", data_files=files, split="train")
    if not (out / "base").exists():
        save_base(records, out / "base")
    if not (out / "adapter").exists():
        train(records, out, arguments.steps)

    model = volgrid.LocalModel(str(out / "adapter"), max_tokens=80, batch=16)
    asking = {"store": store, "dialect": DIALECT, "prompts": out / "prompts.toml", "limit": arguments.limit}
    asked = volgrid.ask(held_out, out / "answers.jsonl", model, **asking)
    if asked.failures:
        raise SystemExit("\n".join(asked.failures))
    run = volgrid.score(asked.path, out / "run", truth=held_out, store=store, model="SmolVLM-256M, fine-tuned")
    margin = run.summary["margins"]["v_score"]
    print("V-Score {mean:.1%} [{low:.1%}, {high:.1%}]".format(**run.summary["scores"]["v_score"]))
    print("Controls: shuffled {shuffled:.1%}, constant {constant:.1%}".format(**margin["controls"]))
    print("Above the better one by {mean:.1%} [{low:.1%}, {high:.1%}]".format(**margin))
    write_report(run, out / "report.html", store=store)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
