"""`predict` with perfect detectors, whose boxes SciPy finds independently in the whole scan."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import write_nifti
from tests.ingest.test_slices import write_slices
from tests.lesion_cohort import SHAPE, balls, bright_parts, in_order, lesion_store, slice_boxes, solid_boxes
from volgrid import Boxes, Grid, InputError
from volgrid.data import Recipe, Thresholds, predict
from volgrid.geometry.tracking import lesion_boxes
from volgrid.ingest import ingest

pytestmark = pytest.mark.torch

LPS = np.diag([-1.0, -1, 1, 1])
AS_STORED = {"normalise": None, "spacing": "native", "orientation": "native"}
SLICES, SOLID = (Recipe(["T1"], size, box_labels=["tumour"], **AS_STORED) for size in ((16, 24), (6, 16, 24)))


@pytest.fixture
def store(tmp_path):
    return lesion_store(tmp_path / "store", 3)


def random_grid(rng, shape, spacing):
    """Oblique, with its axes in any order and flipped at random, and its middle at the origin."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=rng).as_matrix() * spacing * rng.choice([-1, 1], 3)
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Grid(shape, affine)


def spheres_on(grid, centres, radii, motion):
    points = grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    points = points @ motion[:3, :3].T + motion[:3, 3]
    return np.any([np.linalg.norm(points - c, axis=-1) <= r for c, r in zip(centres, radii, strict=True)], axis=0)


@pytest.mark.parametrize("seed", range(40))
def test_every_lesion_comes_back_once_within_a_voxel(tmp_path, seed):
    """The detector reads T1 itself or, with every other seed, a T2 that lies on another grid and is registered."""
    rng = np.random.default_rng(seed)
    own = random_grid(rng, (34, 48, 52), rng.uniform((1.6, 1.1, 1), (2, 1.4, 1.3)))
    other = random_grid(rng, (90, 90, 90), rng.uniform(0.9, 1, 3))
    centres = np.array([[0, 0, -13], [0, 13, 8], [0, -13, 8]]) @ Rotation.random(random_state=rng).as_matrix()
    radii, motion = rng.uniform(4, 9, 3), np.eye(4)
    motion[:3] = np.column_stack([Rotation.from_rotvec(rng.normal(0, 0.2, 3)).as_matrix(), rng.normal(0, 3, 3)])
    for name, grid, to_own in (("T1", own, np.eye(4)), ("T2", other, np.linalg.inv(motion))):
        inside = spheres_on(grid, centres, radii, to_own)
        write_nifti(tmp_path / f"in/p/{name}.nii", inside * np.float32(100), grid.affine[:, [2, 1, 0, 3]])
    to_moving = LPS @ motion @ LPS
    transform = sitk.AffineTransform(to_moving[:3, :3].ravel().tolist(), to_moving[:3, 3].tolist())
    sitk.WriteTransform(transform, str(tmp_path / "motion.txt"))
    ingest(tmp_path / "in", tmp_path / "store", reference="T1", transforms={"p/1/T2": tmp_path / "motion.txt"})
    store = volgrid.open(tmp_path / "store")

    size = rng.integers(8, 24, 2 if seed % 4 < 2 else 3).tolist()
    spacing = "native" if seed % 3 else rng.uniform(0.9, 1.3, len(size)).tolist()
    orientation = str(rng.choice(["native", "SAR", "LIP", "ARS"]))
    recipe = Recipe(["T1", "T2"], size, spacing=spacing, orientation=orientation, normalise=None)
    options = {"overlap": rng.choice([0, 0.25, 0.5]), "flip": [2] if seed % 5 == 0 else False}
    predict(lambda windows: bright_parts(windows, seed % 2), store, "found", recipe=recipe, **options)

    found = lesion_boxes(store["p/1/T1"].box_sets.counted("found")).corners
    middles, reaches = own.to_indices(centres)[:, ::-1] + 0.5, radii[:, None] / own.spacing_mm[::-1]
    errors = np.abs(found[:, None] - np.hstack([middles - reaches, middles + reaches])).max(axis=2)
    assert len(found) == 3 and errors.min(axis=0).max() <= 1


@pytest.mark.parametrize(("recipe", "plain"), [(SLICES, slice_boxes), (SOLID, solid_boxes)])
@pytest.mark.parametrize("flip", [False, True])
def test_a_perfect_detector_is_exact_and_scores_in_full(store, tmp_path, recipe, plain, flip):
    assert predict([bright_parts] * 2, store, "net", recipe=recipe, flip=flip)[0] == "p0/1/T1:net"
    for subject in store.subjects:
        found = store[f"{subject}/1/T1"].box_sets["net"]
        assert in_order(found.corners) == in_order(plain(store[f"{subject}/1/mask"][...]))
        assert set(found.label) <= {"tumour"} and set(found.score) <= {1}
    scores = volgrid.score("net", tmp_path / "run", truth="mask", store=store.url).summary["scores"]
    assert (scores["v_f1_3d"]["mean"], scores["lesion_ap@0.5"]["mean"]) == pytest.approx((1, 1))
    assert scores["v_f1"]["mean"] == 1 if recipe is SLICES else "v_f1" not in scores


def as_dicts(order, score_key, first_label):
    def detector(windows):
        found = [torch.tensor(boxes.corners[:, order]) for boxes in bright_parts(windows)]
        return [
            {"boxes": one, "labels": torch.full((len(one),), first_label), score_key: torch.full((len(one),), 0.75)}
            for one in found
        ]

    return detector


@pytest.mark.parametrize(
    ("detector", "recipe", "plain"),
    [
        (as_dicts([0, 1, 2, 3], "scores", 1), SLICES, slice_boxes),
        (as_dicts([1, 0, 3, 2], "labels_scores", 0), SLICES, slice_boxes),
        (as_dicts([2, 1, 0, 5, 4, 3], "labels_scores", 0), SOLID, solid_boxes),
    ],
)
def test_the_keys_tell_the_order_of_the_corners(store, detector, recipe, plain):
    predict(detector, store, "net", recipe=recipe, subjects=["p0"])
    found = store["p0/1/T1"].box_sets["net"]
    assert in_order(found.corners) == in_order(plain(store["p0/1/mask"][...]))
    assert (set(found.label), set(found.score)) == ({"tumour"}, {0.75})


@pytest.mark.parametrize(
    ("detector", "recipe", "options", "message"),
    [
        (as_dicts([0, 1, 2, 3], "confidence", 1), SLICES, {}, "does not tell the order"),
        (as_dicts([0, 1, 2, 3, 4, 5], "scores", 1), SOLID, {}, "order is not known"),
        (as_dicts([0, 1, 2, 3], "scores", 7), SLICES, {}, "label 7"),
        (bright_parts, SLICES, {"probabilities": True}, "are for masks"),
        (bright_parts, SLICES, {"thresholds": 0.5}, "pick_thresholds"),
    ],
)
def test_nothing_is_guessed(store, detector, recipe, options, message):
    with pytest.raises(InputError, match=message):
        predict(detector, store, "net", recipe=recipe, subjects=["p0"], **options)
    assert not store["p0/1/T1"].box_sets


def test_a_model_that_misses_a_box_lowers_its_confidence(store):
    predict([bright_parts, lambda windows: [Boxes([])] * len(windows)], store, "net", recipe=SOLID, subjects=["p0"])
    assert store["p0/1/T1"].box_sets["net"].score.tolist() == [0.5, 0.5]


def test_a_mirror_swaps_the_sides_of_labels_back(store):
    def sided(windows):
        found = bright_parts(windows)
        return [
            one.replace(label=np.where(one.centres[:, 0] < SHAPE[2] / 2, "right cyst", "left cyst")) for one in found
        ]

    recipe = Recipe(["T1"], SHAPE, box_labels=["left cyst", "right cyst"], **AS_STORED)
    predict(sided, store, "net", recipe=recipe, subjects=["p0"], flip=[2])
    found = store["p0/1/T1"].box_sets["net"]
    assert found.label[np.argsort(found.corners[:, 0])].tolist() == ["right cyst", "left cyst"]
    assert found.score.tolist() == [1, 1]


def test_a_detector_sees_its_neighbouring_slices(store):
    recipe = Recipe(["T1"], (16, 24), neighbours=1, **AS_STORED)
    predict(lambda windows: bright_parts(windows, 2), store, "next", recipe=recipe, subjects=["p0"])
    assert in_order(store["p0/1/T1"].box_sets["next"].corners) == in_order(slice_boxes(store["p0/1/mask"][1:]))


def test_a_persons_correction_is_kept(store):
    store.annotate("p0/1/T1", Boxes([[0, 0, 0, 2, 2, 2]]), name="net")
    with pytest.warns(UserWarning, match="corrected by a person"):
        predict(bright_parts, store, "net", recipe=SOLID)
    assert [len(store[f"{subject}/1/T1"].box_sets["net"]) for subject in store.subjects] == [1, 2, 0]


def test_a_model_of_another_sequence_replaces_the_earlier_prediction(store):
    predict(bright_parts, store, "net", recipe=SOLID)
    predict(bright_parts, store, "net", recipe=Recipe(["T2"], SHAPE, **AS_STORED))
    assert store.matching_box_sets("p0:net") == [("p0/1/T2", "net")]


def test_training_patients_stay_out_of_the_score_of_an_ingested_table(store, tmp_path):
    recipe = Recipe.fit(store, ["T1"], boxes="mask", subjects=["p0"], normalise=None, quiet=True)
    predict(bright_parts, store, out=tmp_path / "net.csv", recipe=recipe)
    ingest([], store.url, annotations=tmp_path / "net.csv")
    run = volgrid.score("net", tmp_path / "run", truth="mask", store=store.url)
    assert run.items.select("subject", "v_f1_3d").rows() == [("p1", 1), ("p2", 1)]


def read_table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_files_give_a_table_in_voxels_and_millimetres(tmp_path):
    affine = np.array([[0, -2.0, 0, 50], [1.5, 0, 0, -7], [0, 0, 4, 11], [0, 0, 0, 1]])
    ball = balls(SHAPE, [(6, 20, 30)], [(3, 9, 14)])
    write_nifti(tmp_path / "in/sick.nii.gz", ball * np.float32(100), affine)
    write_nifti(tmp_path / "in/well.nii.gz", ball * np.float32(1), affine)
    predict(bright_parts, tmp_path / "in", out=tmp_path / "boxes.csv", recipe=SOLID, thresholds=Thresholds(0.3))
    sick, well = read_table(tmp_path / "boxes.csv")
    assert [float(sick[name]) for name in ("x1", "y1", "z1", "x2", "y2", "z2")] == solid_boxes(ball)[0].tolist()
    assert [float(sick[f"{axis}_mm"]) for axis in "xyz"] == (affine @ [30, 20, 6, 1])[:3].tolist()
    assert (sick["key"], sick["label"], well["key"], well["x1"]) == ("sick", "tumour", "well", "")

    (tmp_path / "mine.csv").write_text("my own\n")
    with pytest.raises(InputError, match=r"mine\.csv"):
        predict(bright_parts, tmp_path / "in", out=tmp_path / "mine.csv", recipe=SOLID)


def test_a_folder_of_slices_is_one_case(tmp_path):
    ball = balls(SHAPE, [(6, 20, 30)], [(3, 9, 14)])
    write_slices(tmp_path / "in", "p1/{}.png", np.stack([0 * ball, 100 * ball, 0 * ball], axis=-1).astype(np.uint8))
    pictures = {"spacing": (5, 1, 1), "channels": ["T2", "T1", "FLAIR"]}
    (table,) = predict(bright_parts, tmp_path / "in", out=tmp_path / "tables", recipe=SLICES, **pictures)
    rows = read_table(table)
    corners = [[row[name] for name in ("x1", "y1", "z1", "x2", "y2", "z2")] for row in rows]
    assert in_order(corners) == in_order(slice_boxes(ball)) and {row["lesion"] for row in rows} == {"1"}
