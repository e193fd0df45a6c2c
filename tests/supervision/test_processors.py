"""A marker's box through the frame, a family's own image processor, an answer and the parser.

The stand-in model finds the marker in the processor's tensor. It takes the order and the scale from the prompt's words
and the syntax from its example, so nothing of volgrid writes the answer. The processors are built from the families'
published settings. Gemini's is not public, and transformers has no class for DeepSeek-VL2's.
"""

import json
import re

import numpy as np
import pytest
import transformers as hf
from PIL import Image

import volgrid
from tests.scripted import read_lines
from volgrid.answers import DIALECTS
from volgrid.supervision import write_questions, write_sft

pytestmark = pytest.mark.torch


def whole(processor):
    """Where there are tiles, the last is the whole image."""

    def see(image):
        pixels = processor()(image, return_tensors="pt")["pixel_values"]
        return pixels.reshape(-1, *pixels.shape[-3:])[-1, 0].numpy()

    return see


def patched(kind, patch, least, most):
    def see(image):
        processor = getattr(hf, kind)(patch_size=patch, size={"shortest_edge": least, "longest_edge": most})
        out = processor(image, return_tensors="pt")
        _, high, wide = out["image_grid_thw"][0].tolist()
        patches = out["pixel_values"].reshape(high // 2, wide // 2, 2, 2, -1, patch, patch)[:, :, :, :, 0]
        return patches.permute(0, 2, 4, 1, 3, 5).reshape(high * patch, wide * patch).numpy()

    return see


def square(side):
    return {"height": side, "width": side}


SMOLVLM = whole(lambda: hf.Idefics3ImageProcessor(size={"longest_edge": 2048}, max_image_size={"longest_edge": 512}))
SEES = dict.fromkeys(("tags", "sft-json", "pixels"), SMOLVLM) | {
    "qwen2-vl": patched("Qwen2VLImageProcessor", 14, 3_136, 12_845_056),
    "qwen2.5-vl": patched("Qwen2VLImageProcessor", 14, 3_136, 12_845_056),
    "qwen3-vl": patched("Qwen2VLImageProcessor", 16, 65_536, 16_777_216),
    "glm": patched("Glm4vImageProcessor", 14, 12_544, 9_633_792),
    "medgemma": whole(lambda: hf.Gemma3ImageProcessor(size=square(896))),
    "internvl": whole(lambda: hf.GotOcr2ImageProcessor(size=square(448), crop_to_patches=True, max_patches=12)),
    "paligemma": whole(lambda: hf.SiglipImageProcessor(size=square(448))),
    "florence-2": whole(lambda: hf.CLIPImageProcessor(size=square(768), do_center_crop=False)),
    "llava": whole(lambda: hf.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size=square(336))),
}


def answer(name, pixels, prompt):
    seen = SEES[name](Image.fromarray(pixels).convert("RGB"))
    rows, columns = np.nonzero(seen > (seen.min() + seen.max()) / 2)
    shares = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / (seen.shape[::-1] * 2)
    *_, example, rule = prompt.splitlines()
    span = re.search(r"to (\d+) at its bottom right", rule)
    sides = [int(span[1])] * 2 if span else [*map(int, re.findall(r"(\d+)×(\d+)", prompt)[-1])]
    assert name != "qwen2.5-vl" or tuple(sides) == seen.shape[::-1]
    left, top, right, bottom = shares * (sides * 2)
    named = {"left": left, "top": top, "right": right, "bottom": bottom, "width": right - left, "height": bottom - top}
    numbers = (named[word] for word in re.search(r"are (\w+), (\w+), (\w+), (\w+),", rule).groups())
    form = {"llava": "{:.2f}", "paligemma": "{:04.0f}"}.get(name, "{:.0f}")
    return re.sub(r"(?<![\d.])\d[\d.]*(?![\dd])", lambda _: form.format(next(numbers)), example)


@pytest.mark.parametrize("name", DIALECTS)
def test_answers_that_copy_the_example_box_are_counted(clinic, scripted, tmp_path, name):
    questions, answers = tmp_path / "q.jsonl", tmp_path / "a.jsonl"
    write_questions(clinic, questions, keys=["bob"], tasks=["localization"])
    scripted.reply = lambda sent: sent.text.splitlines()[-2] if len(scripted.sent) < 3 else "No findings."
    volgrid.ask(questions, answers, scripted.server(concurrency=1), store=clinic, dialect=name)
    run = volgrid.score(answers, tmp_path / "run", truth=questions)
    assert run.summary["counts"]["answers_that_copy_the_prompts_example_box"] == 2 < len(scripted.sent)


def test_only_two_dialects_have_no_processor():
    assert set(DIALECTS) - set(SEES) == {"gemini", "deepseek-vl2"}


@pytest.mark.parametrize("size", [(333, 250), (240, 415)])
@pytest.mark.parametrize("name", SEES)
def test_a_markers_box_survives(clinic, scripted, tmp_path, name, size):
    def view(scan):  # the tall frame is stretched, so that neither has padding of its own
        return volgrid.View.of(scan.grid, slices=[3]).replace(resized=size)

    questions, answers = tmp_path / "q.jsonl", tmp_path / "a.jsonl"
    write_questions(clinic, questions, keys=["ann"], levels=["image"], tasks=["localization"], view=view)
    scripted.reply = lambda sent: answer(name, sent.images[0], sent.text)
    assert volgrid.ask(questions, answers, scripted.server(retries=0), store=clinic, dialect=name).failures == []
    [q], [said], [sent] = read_lines(questions), read_lines(answers), scripted.sent
    [box] = q["ground_truth"]["bboxes"]
    drawn = [box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]]
    slack = 3 if name == "llava" else 1.5  # LLaVA writes hundredths
    assert volgrid.parse_boxes(said["output"], name, size).corners.tolist() == [pytest.approx(drawn, abs=slack)]
    assert volgrid.score(answers, tmp_path / "run", truth=questions).items["v_score"][0] > 0.87

    write_sft(questions, clinic, tmp_path, trainer="trl", dialect=name)
    record = json.loads((tmp_path / "train.jsonl").read_text())
    assert np.array_equal(Image.open(record["images"][0]), sent.images[0])
    target = volgrid.parse_boxes(record["completion"][0]["content"][0]["text"], name, size)
    assert target.corners.tolist() == [pytest.approx(drawn, abs=slack)]
