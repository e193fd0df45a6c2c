"""LLaMA-Factory and ms-swift each train a tiny model for one step on volgrid's records, on the CPU.

python tests/trainers/run.py FOLDER [llama-factory] [ms-swift]

Each is installed in an environment of its own under FOLDER, which takes several GB, so CI does not run this.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from volgrid import View
from volgrid.demo.cohort import make_store
from volgrid.supervision import write_questions, write_sft

HERE = Path(__file__).resolve().parent
PACKAGES = {
    "llama-factory": ["llamafactory==0.9.5"],
    "ms-swift": ["ms-swift==4.6.0", "qwen-vl-utils", "torchvision", "msgspec", "numba"],  # the last two for the reward
}
ONE_STEP = {"max_steps": 1, "logging_steps": 1, "save_steps": 1, "use_cpu": True, "report_to": "none"}
ONE_STEP |= {"template": "qwen2_vl"}
SWIFT = ONE_STEP | {"model_type": "qwen2_vl", "torch_dtype": "float32", "use_hf": True, "dataloader_num_workers": 0}
SWIFT |= {"check_model": False}  # or it looks the model up online


def run(environment, program, *arguments):
    paths = {"PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    paths["PYTHONPATH"] = os.pathsep.join([str(HERE.parents[1]), str(HERE.parents[1] / "kernels")])
    subprocess.run([environment / "bin" / program, *map(str, arguments)], env=os.environ | paths, check=True)


def flags(settings):
    return [str(word) for name, value in settings.items() for word in (f"--{name}", value)]


def llama_factory(environment, model, records, out):
    """With the pixel limit of its example configurations."""
    settings = {"stage": "sft", "do_train": True, "image_max_pixels": 512**2} | ONE_STEP
    settings |= {"model_name_or_path": model, "dataset": "volgrid", "dataset_dir": records, "output_dir": out}
    run(environment, "llamafactory-cli", "train", *flags(settings | {"per_device_train_batch_size": 1}))


def swift_sft(environment, model, records, out):
    settings = {"model": model, "dataset": records / "train.jsonl", "output_dir": out, "strict": True}
    run(environment, "swift", "sft", *flags(SWIFT | settings | {"gradient_accumulation_steps": 1}))


def swift_grpo(environment, model, records, out):
    settings = {"model": model, "dataset": records / "train.jsonl", "output_dir": out, "strict": True}
    settings |= {"rlhf_type": "grpo", "external_plugins": records / "reward.py", "reward_funcs": "volgrid"}
    settings |= {"num_generations": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 1}
    run(environment, "swift", "rlhf", *flags(SWIFT | settings | {"max_completion_length": 4, "top_k": 1}))


JOBS = {
    "llama-factory": {"llama-factory": (llama_factory, "loss")},
    "ms-swift": {"ms-swift": (swift_sft, "loss"), "ms-swift-grpo": (swift_grpo, "rewards/Grounding/mean")},
}


def main(folder, *trainers):
    folder, results = Path(folder).absolute(), []
    folder.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(dir=folder))
    store, questions = make_store(work, 1), work / "questions.jsonl"
    write_questions(store, questions, levels=["image"], view=lambda scan: View.of(scan.grid, size=560))
    for trainer in trainers or JOBS:
        if not (environment := folder / trainer).exists():
            venv.create(environment, with_pip=True)
        run(environment, "python", "-m", "pip", "install", "--quiet", *PACKAGES[trainer])
        run(environment, "python", HERE / "tiny_qwen.py", model := work / f"model-{trainer}")
        for name, (train, logged) in JOBS[trainer].items():
            write_sft(questions, store, work / name, trainer=name)
            train(environment, model, work / name, out := work / f"out-{name}")
            state = json.loads(next(out.rglob("trainer_state.json")).read_text())
            value = state["log_history"][0][logged]
            assert state["global_step"] == 1 and math.isfinite(value)
            results.append(f"{name}: one step, {logged} {value:.3f}")
    print(*results, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
