"""Writing, selecting, removing and renaming."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid import Grid, InputError, VolgridError
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes, mask_tracks
from volgrid.store.check import check

GRID = Grid((6, 10, 12), np.array([[0, 0, 0.5, 1], [0, 2, 0, 2], [3, 0, 0, 3], [0, 0, 0, 1]]))
LABELS = np.zeros(GRID.shape, np.uint8)
LABELS[1:3, 2:5, 3:9], LABELS[4, 7, 1] = 1, 2


def fill(store):
    store.write("a/1/T1", noise(1), grid=GRID, meta={"site": "A", "age": 61}, modality="mr")
    store.write("a/1/mask", LABELS, like="a/1/T1", names={1: "liver"})
    store.write("b/1/T1", noise(2), grid=GRID, meta={"site": "B", "age": np.float32(40.5), "code": "007"})
    return store


@pytest.fixture
def store(tmp_path):
    return fill(volgrid.create(tmp_path / "store"))


@pytest.fixture
def registered(tmp_path):
    """a/2/x is one slice off the reference a/1/x, and has a box and a mask."""
    for name in ("1/x", "2/x"):
        write_nifti(tmp_path / f"in/a/{name}.nii")
    sitk.WriteTransform(sitk.TranslationTransform(3, (0, 0, 1)), tmp_path / "t.tfm")
    boxes = write_table(tmp_path / "b.csv", "key,slice,x1,y1,x2,y2", "a/2/x,3,1,1,4,4")
    ingest(tmp_path / "in", tmp_path / "store", transforms={"a/2/x": tmp_path / "t.tfm"}, annotations=boxes)
    (store := volgrid.open(tmp_path / "store")).write("a/2/m", LABELS, like="a/2/x", kind="mask")
    return store


def contents(store):
    return {key: scan[...].tobytes() for key, scan in volgrid.open(store.url).items()}


def test_what_is_written_is_read(store):
    image, mask = store["a/1/T1"], store["a/1/mask"]
    np.testing.assert_array_equal(image[...], noise(1))
    assert (image.grid, image.kind, image.modality, image.meta) == (GRID, "image", "MR", {"site": "A", "age": 61})
    assert (mask.grid, mask.kind, mask.mask_of, mask.meta) == (GRID, "mask", "a/1/T1", image.meta)
    assert mask.names == {1: "liver"} and mask.components.label.tolist() == ["liver", "2"]
    assert mask_boxes(mask).label.tolist() == ["liver", "2"] and set(mask_tracks(mask)[0].label) == {"liver", "2"}
    assert list(store) == ["a/1/T1", "a/1/mask", "b/1/T1"] and not check(store).problems
    assert list(volgrid.create(store.url)) == list(store)


@pytest.mark.torch
def test_tensors_booleans_and_channels_are_written(store):
    import torch

    scores = torch.rand(2, *GRID.shape, requires_grad=True)
    np.testing.assert_array_equal(store.write("a/1/p", scores, like="a/1/T1")[...], scores.detach())
    mask = store.write("a/1/p", scores[:1] > 0.5, like=store["a/1/mask"], kind="mask")
    np.testing.assert_array_equal(mask[...], (scores[0] > 0.5).to(torch.uint8))
    assert (mask.dtype, mask.mask_of, mask.names) == (np.uint8, "a/1/T1", {})


@pytest.mark.parametrize(
    ("voxels", "options", "message"),
    [
        (LABELS.T, {"like": "a/1/T1"}, "transposing"),
        (LABELS[1:], {"grid": GRID}, "Resample"),
        (LABELS, {"like": "a/1/T1", "grid": GRID}, "either like="),
        (LABELS, {"like": "a/1"}, "either like="),
        (LABELS / 3, {"grid": GRID, "kind": "mask"}, "Threshold"),
        (LABELS, {"grid": GRID, "kind": "label"}, "neither image nor mask"),
        (LABELS, {"grid": GRID, "names": {"liver": 1}}, "from label to text"),
        (LABELS, {"grid": GRID, "kind": "image", "names": {1: "liver"}}, "only a mask"),
        (LABELS, {"grid": GRID, "meta": {"site": [1]}}, "site"),
        (LABELS, {"grid": GRID, "meta": {"kind": "x"}}, "cannot name"),
        (LABELS.astype(str), {"grid": GRID}, "cannot be stored"),
    ],
)
def test_a_bad_write_is_refused_and_changes_nothing(store, voxels, options, message):
    before = contents(store)
    with pytest.raises(InputError, match=message):
        store.write("a/1/mask", voxels, **options)
    assert contents(store) == before


def test_a_written_mask_follows_its_registered_scan(registered):
    np.testing.assert_array_equal(registered["a/2/m"].aligned[:5], LABELS[1:])
    registered.write("a/2/p", LABELS, like=registered["a/2/x"].aligned, kind="mask")
    assert not ingest([], registered.url, register=True).failed and not check(registered).problems
    np.testing.assert_array_equal(registered["a/2"].read(["m", "p"])[:, :5], [LABELS[1:], LABELS[:5]])


def test_select(store, cli):
    assert store.select(site="A") == ["a/1/T1", "a/1/mask"]
    assert store.select(site=["A", "B"], kind="image") == store.select(sequence="T1") == ["a/1/T1", "b/1/T1"]
    assert store.select(age=lambda age: age < 50) == store.select(age="40.50") == store.select(code="007") == ["b/1/T1"]
    assert store.select(code=7) == [] and store.select(code=None, modality="MR") == ["a/1/T1"]
    with pytest.raises(InputError, match=r"'sight'.*site"):
        store.select(sight="A")
    store.write("b/1/T1", noise(), grid=GRID, meta={"site": "A", "code": None})
    assert store["b/1/T1"].meta == {"site": "A", "age": 40.5} and len(store.select(site="A")) == 3
    listed = json.loads(cli("ls", store.url, "--where", "age=61", "--where", "kind=mask", "--json").out)
    assert [(scan["key"], scan["meta"]["site"], scan["names"]) for scan in listed] == [
        ("a/1/mask", "A", {"1": "liver"})
    ]
    assert "40.5" in cli("ls", store.url, "--meta").out and "NAME=VALUE" in cli("ls", store.url, "--where", "A").err


def test_remove_says_what_depends_on_a_scan(store, cli):
    refused = cli("rm", store.url, "b/1/T1", "a/1/T1")
    assert refused.status == 2 and "a/1/mask is drawn on a/1/T1" in refused.err and len(contents(store)) == 3
    assert "a/1/mask is drawn on" in cli("rm", store.url, "a/1/T1", "--force").err
    assert store["a/1/mask"].mask_of is None and "a/1/T1" not in store
    assert not [path for path in Path(store.url, "a/1/T1").rglob("*") if path.is_file()]
    assert (
        "has no scan 'a/1/T1'" in cli("rm", store.url, "a/1/T1").err and "holds b/1/T1" in cli("rm", store.url, "b").err
    )
    store.remove("b", force=True)
    assert list(store) == store.select() == ["a/1/mask"] and not check(store).problems


def test_registrations_outlast_their_reference(registered):
    before = registered["a/2/m"].aligned[...]
    with pytest.raises(InputError, match="a/2/x is registered to a/1/x"):
        registered.remove("a/1/x")
    registered.remove("a/1/x", "a/2/x", force=True)
    assert not ingest([], registered.url, register=True).failed
    np.testing.assert_array_equal(registered["a/2/m"].aligned[...], before)
    registered.remove("a/2/m")
    assert registered.write("a/3/x", noise(), grid=GRID).aligned.grid == GRID


@pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        ("a/2/x", "a/2/y", ("a/1/x", "a/2/y", "a/2/m")),
        ("a/1", "a/0", ("a/0/x", "a/2/x", "a/2/m")),
        ("a", "c", ("c/1/x", "c/2/x", "c/2/m")),
    ],
)
def test_links_follow_a_rename(registered, cli, old, new, keys):
    before = registered["a/2"].read(["x", "m"])
    assert cli("mv", registered.url, old, new) == (0, f"Renamed {old} to {new}.\n", "")
    store = volgrid.open(registered.url)
    first, image, mask = map(store.get, keys)
    assert sorted(keys) == list(store) and len(image.boxes) == 1 and not check(store).problems
    assert (image.registration.fixed, mask.registration.fixed, mask.mask_of) == (first.key, image.key, image.key)
    np.testing.assert_array_equal([image.aligned[...], mask.aligned[...]], before)
    assert not ingest([], store.url, register=True, reference=first.key).failed


def test_a_scan_given_to_another_subject_leaves_its_registration(registered):
    notes = "\n".join(registered.rename("a/2/x", "b/1/x"))
    assert "a/2/m is no longer linked" in notes and "b/1/x is of another subject" in notes
    assert registered["b/1/x"].registration is registered["a/2/m"].mask_of is None and not check(registered).problems
    for new, message in (("a/1/x", "exists already"), ("a/1", "as many parts"), ("a/1/..", "not a key")):
        with pytest.raises(InputError, match=message):
            registered.rename("b/1/x", new)


@pytest.mark.parametrize("command", ["write STORE a/1/T1", "rm STORE a/1/T1 --force", "mv STORE a/1/T1 a/1/T2"])
@pytest.mark.slow
def test_a_kill_at_every_step_leaves_scans_whole_or_absent(store, command, tmp_path, cli):
    arguments = [sys.executable, "-m", "tests.ingest.interrupted", "kill", tmp_path, *command.split()]
    run = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    *statuses, last = (int(line.split()[1]) for line in run.stdout.splitlines() if line.startswith("status"))
    old, new = contents(store), contents(volgrid.open(tmp_path / str(len(statuses) + 1)))
    assert last == 0 and set(statuses) == {-9} and old != new
    for left in (volgrid.open(tmp_path / str(at + 1)) for at in range(len(statuses))):
        assert (found := contents(left)) in (old, new, old | new)
        assert left.select(site="A") == [key for key in found if left[key].meta["site"] == "A"]
        assert left["a/1/mask"].mask_of in (None, *found) and not check(left).problems
        if command.startswith("mv") and "a/1/T1" in left:
            left.rename("a/1/T1", "a/1/T2")
            assert contents(left) == new
        assert not check(left, repair=True, grace_hours=0).problems
        assert len(list(Path(left.url).glob("*/*/*/*/c.*"))) == len(contents(left))


def race(store, rounds):
    """Pairs of changes to one scan, at once. No voxels that were only renamed may be lost."""
    pairs = [
        (lambda: store.rename("r/1/x", "r/1/y"), lambda: store.rename("r/1/x", "r/1/y")),
        (lambda: store.rename("r/1/x", "r/1/y"), lambda: store.rename("r/1/y", "r/1/x")),
        (lambda: store.rename("r/1/x", "r/1/y"), lambda: store.write("r/1/x", noise(4), grid=GRID)),
        (lambda: store.remove("r/1/x"), lambda: store.write("r/1/x", noise(4), grid=GRID, meta={"site": "B"})),
        (lambda: store.remove("r/1/x"), lambda: store.rename("r/1/x", "r/1/y")),
    ]

    def attempt(change):
        with suppress(VolgridError):
            change()

    for turn in range(rounds * len(pairs)):
        store.write("r/1/x", noise(3), grid=GRID, meta={"site": "A"})
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(attempt, pairs[(which := turn % len(pairs))]))
        left = {key: voxels for key, voxels in contents(store).items() if key.startswith("r/")}
        assert set(left.values()) <= {noise(3).tobytes(), noise(4).tobytes()}
        assert which > 2 or noise(4 if which == 2 else 3).tobytes() in left.values()
        assert store.select(subject="r", site="B") == [key for key in left if store[key].meta.get("site") == "B"]
        assert not check(store, repair=True).problems
        if left:
            store.remove("r", force=True)


def test_two_changes_at_once_leave_scans_whole_or_absent(store):
    race(store, 4)


def test_a_boolean_array_is_a_mask_unless_told(tmp_path):
    store, voxels, grid = volgrid.create(tmp_path), np.ones((2, 3, 4), bool), volgrid.Grid.unoriented((2, 3, 4))
    assert store.write("p/1/found", voxels, grid=grid).kind == "mask"
    assert store.write("p/1/found", voxels, grid=grid, kind="image").kind == "image"
