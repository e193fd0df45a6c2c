"""Pictures and volumes from the store, against the protocol's steps done on the NIfTI files."""

import json

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import zoom

import volgrid
from tests.render.own_steps import m3d
from tests.scripted import read_lines
from tests.suites.braintrace.items import chain, closed, judge, open_ended, table
from tests.suites.invented import leaks
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.report.runs.scene_builder import NO_EVIDENCE
from volgrid.suites.braintrace.packing import packed_step, thinned
from volgrid.suites.braintrace.pixels import slice_pixels
from volgrid.suites.braintrace.shots import Shot, chain_slices, stack_slices

pytestmark = pytest.mark.torch

SERIES = {
    "image_center_coreg": ["t1w-raw-axi"],
    "images_coreg_optional": [
        "t1w-raw-axi-2",
        "t2w-raw-axi",
        "t2w-raw-axi-2",
        "flair-raw-axi",
        "flair-raw-sag",
        "swi-raw-cor",
    ],
}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    root, rng, files = tmp_path_factory.mktemp("braintrace"), np.random.default_rng(0), {}
    for study in ("S9", "S2"):
        for folder, names in SERIES.items():
            (root / "P1" / study / folder).mkdir(parents=True)
            for name in names:
                shape = (700, 9, 24) if name.startswith("swi") else (20, 14, 24)
                image = nibabel.Nifti1Image(rng.integers(-50, 900, shape, np.int16), np.diag([-1, 2, 3, 1]))
                image.header.set_slope_inter(0.37, 1.5)
                files[study, name] = (
                    root / "P1" / study / folder / f"{study}_{'coreg_' * ('optional' in folder)}{name}.nii.gz"
                )
                image.to_filename(files[study, name])
    assert not ingest(root / "P1", root / "store").failed
    return root / "store", {name: nibabel.load(path) for name, path in files.items()}


def window(values):
    low, high = np.percentile(values[values > 0], [1, 99])
    return np.clip((values - low) / (high - low), 0, 1)


def drawn(plane):
    image = Image.fromarray(np.rot90((window(plane) * 255).astype(np.uint8)))
    image.thumbnail((512, 512), Image.Resampling.LANCZOS)
    return np.asarray(image)


def ask(scripted, tmp_path, cohort, items, name="a", **options):
    scripted.sent.clear()
    asked = volgrid.ask(
        table(tmp_path, items),
        tmp_path / f"{name}.jsonl",
        scripted.server(concurrency=1),
        **{"store": cohort[0]} | options,
    )
    assert (asked.failures, leaks(scripted)) == ([], [])
    assert not [sent for sent in scripted.sent if any(word in sent.text for word in ("flair", "axi", "S9", "png"))]
    return asked


def same(images, expected):
    return len(images) == len(expected) and all(map(np.array_equal, images, expected))


def test_check_values():
    assert slice_pixels(np.array([[0.0, 10], [20, 30]]).T).tolist() == [[0, 255], [0, 127]]
    assert stack_slices(24) == [0, 2, 3, 5, 6, 8, 9, 11, 12, 14, 15, 17, 18, 20, 21, 23]
    assert chain_slices(24) == {"top": 6, "mid": 12, "btm": 17}
    assert thinned(range(10), 4) == [0, 3, 6, 9]


RULES = {
    "median_axial_single": (
        ["t1w", "t2w"],
        ["axial"],
        lambda get: [get("S9", name)[:, :, 12] for name in ("t1w-raw-axi", "t2w-raw-axi-2")],
    ),
    "median_axial_per_tp": (
        ["flair"],
        ["sagittal"],
        lambda get: [get(study, "flair-raw-axi")[:, :, 12] for study in ("S9", "S2")],
    ),
    "tri_plane_key_slices": (
        ["flair", "swi"],
        ["sagittal", "coronal"],
        lambda get: [
            one for study in ("S9", "S2") for one in (get(study, "flair-raw-sag")[10], get(study, "swi-raw-cor")[:, 4])
        ],
    ),
    "full_3d_volume": (
        ["swi"],
        [],
        lambda get: [get(study, "swi-raw-cor").max(axis) for study in ("S9", "S2") for axis in (2, 0, 1)],
    ),
    "multi_slice_contiguous_N": (
        ["flair"],
        [],
        lambda get: [get(study, "flair-raw-axi")[:, :, at] for study in ("S2", "S9") for at in stack_slices(24)],
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_slice_rules_and_exported_folders(scripted, tmp_path, cohort, cli, rule):
    modalities, planes, expected = RULES[rule]
    items = [
        closed(
            "a",
            slice_selection_rule=rule,
            input_modalities=modalities,
            input_planes=planes,
            image_relpaths=["images/broadQA/L3_1/a/"],
        )
    ]
    wanted = [drawn(plane) for plane in expected(lambda *name: cohort[1][name].get_fdata())]
    ask(scripted, tmp_path, cohort, items, max_images=32)
    assert same(scripted.sent[0].images, wanted)
    for shown, image in zip(read_lines(tmp_path / "a.jsonl")[0]["evidence"], wanted, strict=True):
        again = volgrid.render.frames(volgrid.open(cohort[0])[shown["key"]], volgrid.View.from_dict(shown["view"]))[0]
        assert np.corrcoef(again.ravel(), image.ravel())[0, 1] > 0.9
    assert cli("evidence", tmp_path / "test.parquet", "--store", cohort[0], "--out", tmp_path).status == 0
    ask(scripted, tmp_path, cohort, items, "b", max_images=32, store=None)
    assert same(scripted.sent[0].images, wanted)


def test_corrected_shows_visits_labelled_and_in_time_order(scripted, tmp_path, cohort):
    item = closed("a", slice_selection_rule="multi_slice_contiguous_N", shown_relative_days_from_first_tp=[0, 90])
    asked = ask(scripted, tmp_path, cohort, [item], protocol="corrected")
    assert [part.get("text") for part in scripted.sent[0].parts[1:]] == [
        "Visit TP0:",
        *[None] * 8,
        "Visit TP1:",
        *[None] * 8,
    ]
    assert np.array_equal(scripted.sent[0].images[0], drawn(cohort[1]["S9", "flair-raw-axi"].get_fdata()[:, :, 0]))
    assert asked.counts["images_left_out_by_the_cap"] == 16
    assert "first timepoint: 0, 90" in scripted.sent[0].text
    assert (
        volgrid.score(asked.path, tmp_path / "run", truth=tmp_path / "test.parquet").summary["protocol"] == "corrected"
    )


@pytest.mark.parametrize(
    ("ablation", "labels"),
    [("latest-visit", ["TP1 t2w", "TP1 flair"]), ("t2-only", ["TP0 t2w", "TP1 t2w"]), ("no-images", [])],
)
def test_ablations(scripted, tmp_path, cohort, ablation, labels):
    ask(scripted, tmp_path, cohort, [closed("a", input_modalities=["t2w", "flair"])], ablations=[ablation])
    assert [
        one["label"].removesuffix(" axial") for one in read_lines(tmp_path / "a.jsonl")[0].get("evidence", [])
    ] == labels
    assert len(scripted.sent[0].images) == len(labels)


@pytest.mark.parametrize(
    ("visits", "most", "expected"),
    [
        (1, 4, "0t1w-mid 0t1w-top 0t2w-mid 0flair-mid"),
        (2, 5, "0t2w-mid 0t2w-top 0flair-mid 1t2w-mid 1flair-mid"),
        (3, 4, "0flair-mid 0flair-top 1flair-mid 2flair-mid"),
        (6, 3, "0flair-mid 1flair-mid 5flair-mid"),
    ],
)
def test_chain_packing(visits, most, expected):
    shots = [
        Shot(f"{visit}{name}-{tag}", visit, name, None)
        for visit in range(visits)
        for name in ("t1w", "t2w", "flair")
        for tag in ("mid", "top", "btm")
    ]
    assert " ".join(shot.name for shot in packed_step(shots, [1], most)) == expected


def test_native_volumes(tmp_path, cohort, cli):
    modalities = {"input_modalities": ["flair", "swi"]}
    items = [closed("v", track="3D", volume_relpath="volumes/3D/v/volume.npy", **modalities), chain("c", **modalities)]
    assert cli("evidence", table(tmp_path, items), "--store", cohort[0], "--out", tmp_path).status == 0
    volume, source = np.load(tmp_path / "volumes/3D/v/volume.npy"), cohort[1]["S2", "flair-raw-axi"]
    canonical = window(nibabel.as_closest_canonical(source).get_fdata(dtype=np.float32))
    assert (volume.shape, volume.dtype, volume[1].any()) == ((2, 2, 128, 128, 64), np.float16, False)
    np.testing.assert_allclose(
        volume[0, 1], zoom(canonical, np.divide((128, 128, 64), canonical.shape), order=1, mode="nearest"), atol=5e-4
    )
    volume = np.load(tmp_path / "volumes/clinical_reasoning_QA/c/volume.npy")
    stored = torch.from_numpy(window(source.get_fdata()).T.copy())[None, None]
    np.testing.assert_allclose(
        volume[0, 1], torch.nn.functional.interpolate(stored, (64, 128, 128), mode="trilinear")[0, 0], atol=5e-4
    )
    assert json.loads((tmp_path / "volumes/clinical_reasoning_QA/c/volume_meta.json").read_text())["shape"] == [
        1,
        2,
        64,
        128,
        128,
    ]


def test_all_tracks_from_ask_to_compare(scripted, tmp_path, cohort, cli):
    items = [closed("a"), closed("v", track="3D", slice_selection_rule="full_3d_volume"), open_ended("o"), chain("c")]
    for name, reply in (("good", "B s0"), ("bad", "A")):
        scripted.reply = lambda sent, reply=reply: reply
        asked = ask(scripted, tmp_path, cohort, items, name)
        assert [len(sent.images) for sent in scripted.sent] == [2, 6, 2, 3, 6, 6, 6, 6, 6]
        scripted.reply = judge
        run = volgrid.score(asked.path, tmp_path / name, truth=tmp_path / "test.parquet", judge=scripted.server())
        assert {score: run.summary["scores"][score]["mean"] for score in run.summary["headline"]} == dict.fromkeys(
            ("correct", "item_pass", "step_pass", "case_success"), name == "good"
        )
    assert "Case Success" in cli("compare", tmp_path / "good", tmp_path / "bad").out


@pytest.mark.parametrize(("volumes", "shapes"), [("m3d", [(1, 32, 256, 256)] * 4), ("native", [(2, 2, 128, 128, 64)])])
def test_volume_items_are_put_to_a_callable(tmp_path, cohort, volumes, shapes):
    solid = closed("solid", track="3D", volume_relpath="volumes/3D/solid", input_modalities=["flair", "t1w"])
    items, prompts = table(tmp_path, [solid, closed("flat"), chain("case")]), []
    model = lambda prompt: prompts.append(prompt) or "B"  # noqa: E731
    asked = volgrid.ask(items, tmp_path / "a.jsonl", model, store=cohort[0], volumes=volumes)
    assert (asked.failures, len(prompts)) == ([], 1 + 6) and "SECRET" not in str([one.text for one in prompts])
    assert [array.shape for array in prompts[0].volumes] == shapes and not prompts[0].images
    if volumes == "m3d":
        want = m3d(cohort[1]["S2", "flair-raw-axi"].get_fdata(dtype=np.float32), None)
        np.testing.assert_allclose(prompts[0].volumes[2], want, atol=1e-4)
        assert [len(one.volumes) for one in prompts[1:3]] == [1, 2]
    run = volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=items)
    assert run.items.filter(item_id="solid")["correct"].item()
    assert write_report([run], tmp_path / "report.html", store=cohort[0]).keys() <= {NO_EVIDENCE}
