import json
import multiprocessing
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volgrid
from volgrid import Boxes, Dialect, InputError, parse_boxes
from volgrid.answers import DIALECTS
from volgrid.answers.inference import AmbiguousDialectError, infer_dialect
from volgrid.answers.scales import Resize

SIZE = (320, 256)
BOX = [80, 32, 160, 192]
FAMILIES = [
    ("tags", "<bbx>[80, 32, 80, 160]</bbx> cyst", BOX),
    ("sft-json", '{"bboxes": [{"bbox": [80, 32, 80, 160], "label": "cyst"}]}', BOX),
    ("pixels", "[80, 32, 160, 192] cyst", BOX),
    ("qwen2-vl", "<|object_ref_start|>cyst<|object_ref_end|><|box_start|>(250,125),(500,750)<|box_end|>", BOX),
    ("qwen2.5-vl", '[{"bbox_2d": [77, 32, 154, 189], "label": "cyst"}]', [80, 32.51, 160, 192]),
    ("qwen3-vl", '[{"bbox_2d": [250, 125, 500, 750], "label": "cyst"}]', BOX),
    ("gemini", '[{"box_2d": [125, 250, 750, 500], "label": "cyst"}]', BOX),
    ("medgemma", 'Final Answer: [{"box_2d": [200, 250, 700, 500], "label": "cyst"}]', BOX),
    ("internvl", "<ref>cyst</ref><box>[[250, 125, 500, 750]]</box>", BOX),
    ("paligemma", "<loc0128><loc0256><loc0767><loc0512> cyst", [80, 32, 160, 191.75]),
    ("glm", "<|begin_of_box|>[[250,125,500,750]]<|end_of_box|> cyst", BOX),
    ("deepseek-vl2", "<|ref|>cyst<|/ref|><|det|>[[250, 125, 500, 749]]<|/det|>", [80.08, 32.03, 160.16, 191.94]),
    ("florence-2", "cyst<loc_250><loc_125><loc_500><loc_750>", [80.16, 32.13, 160.16, 192.13]),
    ("llava", "[0.25, 0.20, 0.50, 0.70] cyst", BOX),
]


def read(text, dialect="tags", size=SIZE):
    return Dialect.named(dialect).read(text, size)


def test_every_dialect_has_a_worked_example():
    assert [name for name, _, _ in FAMILIES] == list(DIALECTS)


@pytest.mark.parametrize(("name", "text", "box"), FAMILIES)
def test_worked_examples_read_and_write(name, text, box):
    stripped = re.sub(r"<(?!loc)[^>]*>", "", text)
    for variant in (text, stripped, f"Here it is:\n```json\n{text}\n```", f"<think>[1, 2, 3, 4]</think>{text}"):
        reading = read(variant, name)
        np.testing.assert_allclose(reading.boxes.corners, [box], atol=0.006, err_msg=variant)
        assert (reading.status, reading.boxes.label.tolist()) == ("read", ["cyst"])
    assert DIALECTS[name].write(Boxes([BOX], label=["cyst"]), SIZE) == text


@pytest.mark.parametrize("name", DIALECTS)
def test_written_boxes_read_back_and_survive_any_cut(name):
    dialect = DIALECTS[name]
    for seed in range(8):
        rng = np.random.default_rng(seed)
        size = rng.integers(100, 700, 2)
        corners = np.sort(rng.uniform(0, size, (seed, 2, 2)), axis=1).reshape(-1, 4)
        labels = rng.choice(["Meniscus Tear", "Bone- Subchondral edema", "lésion (T2)", "loss/defect"], seed)
        boxes = Boxes(corners, frame=rng.integers(1, 40, seed) * (seed % 2), label=labels)
        text = dialect.write(boxes, size)
        back = dialect.read(text, size)
        assert back.status == "read"
        np.testing.assert_allclose(back.boxes.corners, corners, atol=size.max() / 190)  # LLaVA has two decimals
        assert back.boxes.frame.tolist() == boxes.frame.tolist()
        assert seed == 0 or back.boxes.label.tolist() == labels.tolist()
    for cut in range(len(text)):
        part = dialect.read(text[:cut], size).boxes
        assert part.corners.tolist() == back.boxes.corners[: len(part)].tolist(), text[:cut]
        assert part.frame.tolist() == back.boxes.frame[: len(part)].tolist(), text[:cut]
        assert part.label is None or all(map(str.startswith, labels.tolist(), part.label)), text[:cut]


B = "<bbx>[1, 2, 3, 4]</bbx>"


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        (f"**Frame 7:** {B}", [7]),
        (f"Slice 7 - {B} {B}\n{B}\nSLICE 9 shows it at {B}", [7, 7, 7, 9]),
        (f"{B}\nFrame #2: {B}", [0, 2]),
        (f"Frames 3-5: {B}", [3, 4, 5]),
        (f"Frames 3–4, 8 and 10 to 11: {B}", [3, 4, 8, 10, 11]),
        (f"from frame 3 to frame 5 {B}", [3, 4, 5]),
        (f"Frame 1 - 2 lesions: {B} {B}", [1, 1]),
        (f"Frame 7 of 30: {B}", [7]),
        (f"{B} on frame 3 and {B} (frame 5)", [3, 5]),
        (f"In frame 3 {B}, in frame 5 {B}", [3, 5]),
        (f"On this slice:\n1. {B}", [0]),
        (f"Keyframe 4 {B}", [0]),
        ('[{"bbox": [1,2,3,4], "frame": 4}, {"bbox": [1,2,3,4]}, {"slice_num": "6", "bbox": [1,2,3,4]}]', [4, 0, 6]),
        ('{"boxes": [{"bbox": [1,2,3,4]}, {"frame": 2, "bbox": [1,2,3,4]}], "frame": 9}', [9, 2]),
        ('{"frames": [3, 4, 5, 6], "bbox": [1,2,3,4]}', [3, 4, 5, 6]),
        ('{"Frame 3": [[1,2,3,4], [1,2,3,4]], "frame_5": [[1,2,3,4]]}', [3, 3, 5]),
        ('[{"bbox": [1,2,3,4], "label": "cyst in frame 8"}, {"bbox": [1,2,3,4], "frame": null}]', [8, 0]),
        (f"Frame 2: {B}\nFinal answer: Frame 3: {B}", [3]),
        (f"Frame 2: {B}\nTherefore, the final answer is: yes", [2]),
    ],
)
def test_frames(text, frames):
    reading = read(text)
    assert (reading.boxes.frame.tolist(), reading.status) == (frames, "read")


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("glm", "<|begin_of_box|>(250, 125, 500, 750)<|end_of_box|>"),
        ("glm", "<|begin_of_box|><250,125,500,750><|end_of_box|>"),
        ("glm", '{"box_2d": [250, 125, 500, 750]}'),
        ("internvl", "<box>250 125 500 750</box>"),
        ("qwen3-vl", "250,125,500,750 cyst"),
        ("qwen3-vl", '<box x1="250" y1="125" x2="500" y2="750">cyst</box>'),
        ("qwen3-vl", "{'bbox_2d': ['250', '125', 5e2, 750.0]}"),
        ("gemini", '{"xmin": 250, "ymin": 125, "xmax": 500, "ymax": 750}'),
        ("tags", '{"height": 160, "x": 80, "y": 32, "width": 80}'),
        ("tags", "(80, 32) (160, 192)"),
        ("tags", "The box has the corner points (80, 32), (160, 192)"),
        ("pixels", "Fracture line: [80, 32, 160, 192]"),
        ("tags", "As <bbx>[x, y, w, h]</bbx>, not [9, 9, 9, 9]: <bbox> [80,32,80,160] <\\bbox>"),
        ("tags", "maybe <bbx>[1, 1, 1, 1]</bbx></think><bbx>[80, 32, 80, 160]"),
        ("medgemma", '<unused94>[{"box_2d": [1, 2, 3, 4]}]<unused95>[{"box_2d": [200, 250, 700, 500]}]'),
    ],
)
def test_other_spellings_of_the_same_box(dialect, text):
    reading = read(text, dialect)
    assert (reading.boxes.corners.tolist(), reading.status) == ([BOX], "read")


@pytest.mark.parametrize(
    ("text", "status", "count"),
    [
        (None, "no_answer", 0),
        (" <think>hm</think>\n", "no_answer", 0),
        ("[ERROR: request timed out]", "request_failed", 0),
        ("I cannot give coordinates for this scan.", "refused", 0),
        ("I cannot see any abnormality.", "read", 0),
        ("No findings.", "read", 0),
        ("nothing", "read", 0),
        ('{"bboxes": []}', "read", 0),
        ("The margin is fairly sharp.", "unreadable", 0),
        ("<bbx>[x, y, 35, 50]</bbx>", "unreadable", 0),
        ("<bbx>[1, 2, 3]</bbx> no other findings", "unreadable", 0),
        ("<box>[[1, 2, 3, 4]]</box>", "unreadable", 0),
        (f"{B}<bbx>[nan, 2, 3, 4]</bbx>", "unreadable", 2),
        ("<bbx>[1, 2, 1e999, -inf]</bbx>", "unreadable", 1),
        (f"{B}\n<bbx>[1, 2, 3, 4", "cut_off", 1),
        ('[{"bbox": [1, 2, 3, 4]}, {"fra', "cut_off", 1),
        (f"<think>{B}", "cut_off", 0),
        (B * 10_000, "read", 10_000),
        (B * 10_001, "over_limit", 0),
        (f"Frames 1-99999999999999999999 {B}", "over_limit", 0),
        ("é" * 600_000 + B, "over_limit", 0),
        (f"\ud83d {B}", "read", 1),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_every_answer_has_a_status(text, status, count):
    reading = read(text)
    assert (reading.status, len(reading.boxes)) == (status, count)


def test_odd_boxes_are_counted():
    reading = read("[300, -5, 40, 10] [10, 10, -4, 5] [400, 0, 5, 5] [7, 7, 0, 0]")
    assert reading.boxes.corners.tolist() == [[300, 0, 320, 5], [0, 0, 0, 0], [0, 0, 0, 0], [7, 7, 7, 7]]
    assert (reading.clipped, reading.invalid) == (1, 2)


def test_the_scale_comes_from_the_dialect_and_not_the_numbers():
    assert parse_boxes("[77,63,154,189]", "qwen2.5-vl", SIZE).corners.tolist() == [[80, 64, 160, 192]]
    assert parse_boxes("[100,100,200,200]", "qwen3-vl", SIZE).corners.tolist() == [[32, 25.6, 64, 51.2]]


@pytest.mark.parametrize(
    ("rule", "size", "resized"),
    [
        (Resize(), SIZE, (308, 252)),
        (Resize(), (350, 378), (336, 392)),
        (Resize(28, 200_704, 1_003_520), SIZE, (504, 420)),
        (Resize(28, 100_352, 602_112), SIZE, (364, 308)),
        (Resize(32, 65_536, 16_777_216), SIZE, SIZE),
        (Resize(28, 3_136, 1_003_520), (2000, 1000), (1400, 700)),
    ],
)
def test_qwen_resize(rule, size, resized):
    assert rule(*size) == resized


def test_bad_arguments():
    with pytest.raises(InputError, match="size"):
        parse_boxes("[1, 2, 3, 4]", "gemini")
    with pytest.raises(InputError, match="positive"):
        parse_boxes("", "gemini", (0, 5))
    with pytest.raises(InputError, match="Choose from: tags"):
        parse_boxes("", "klingon")
    assert Dialect.named("GLM-4.5V").name == "glm"


PIECES = '<bbx> </bbx> [ ] ( ) { } , " : - . 1 23 4.5 1e9 nan Frame frames label x y width height <loc0012> <think> é'


@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n", "[1,2,3,4]", "bbox_2d"]), max_size=60).map("".join))
def test_any_text_gives_boxes_inside_the_image(text):
    for dialect in DIALECTS.values():
        corners = dialect.read(text, SIZE).boxes.corners
        assert ((corners >= 0) & (corners <= SIZE * 2)).all()


@given(
    st.lists(st.tuples(st.integers(1, 99), *[st.floats(0, 100, width=32)] * 4), max_size=8), st.sampled_from([None, 2])
)
def test_the_grammar_agrees_with_a_json_parser(rows, indent):
    text = json.dumps({"bboxes": [{"bbox": list(box), "frame": frame} for frame, *box in rows]}, indent=indent)
    plain = json.loads(text)["bboxes"]
    boxes = parse_boxes(text, "sft-json")
    np.testing.assert_allclose(boxes.corners, Boxes.from_xywh([box["bbox"] for box in plain]).corners, rtol=1e-14)
    assert boxes.frame.tolist() == [box["frame"] for box in plain]


def test_many_answers_equal_one_at_a_time():
    texts = [f"Frames 1-{1 + n % 90}: <bbx>[{n % 50}, 2, 3, 4]</bbx> c{n % 3}" * (n % 4 > 0) for n in range(9000)]
    many = DIALECTS["tags"].read_many(texts, SIZE)
    for n in range(0, 9000, 331):
        one, part = read(texts[n]), many.boxes[many.boxes.item == n]
        assert (part.corners.tolist(), many.statuses[n]) == (one.boxes.corners.tolist(), one.status)
        assert set(part.label) == ({f"c{n % 3}"} if n % 4 else set())


def _boxes_in_a_child():
    return len(volgrid.Dialect.named("tags").read_many([B] * 9000).boxes)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_reading_works_after_a_fork():
    assert _boxes_in_a_child() == 9000
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_boxes_in_a_child).get(60) == 9000


TEXTS = {name: text for name, text, _ in FAMILIES}


@pytest.mark.parametrize(
    ("written", "model", "inferred"),
    [
        ("tags", "Qwen2.5-VL-7B", "tags"),
        ("sft-json", "Qwen3-VL-8B-SFT", "sft-json"),
        ("qwen3-vl", "Qwen/Qwen2.5-VL-3B-Instruct", "qwen2.5-vl"),
        ("qwen3-vl", "qwen3_vl_8b", "qwen3-vl"),
        ("qwen2-vl", "ours", "qwen2-vl"),
        ("gemini", "medgemma-1.5-4b-it", "medgemma"),
        ("llava", "llava-v1.5", "llava"),
        ("paligemma", "ours", "paligemma"),
    ],
)
def test_inference(written, model, inferred):
    assert infer_dialect([TEXTS[written], "", "no"] * 3, model)[0].name == inferred


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["qwen3-vl"], "--dialect: qwen2.5-vl, qwen3-vl"),
        (["gemini"], "--dialect: gemini, medgemma"),
        (["pixels"], "plain numbers"),
        (["tags", "internvl"], "mix syntaxes"),
    ],
)
def test_ambiguous_answers_ask_for_the_flag(written, message):
    with pytest.raises(AmbiguousDialectError, match=message):
        infer_dialect([TEXTS[name] for name in written], "ours")
