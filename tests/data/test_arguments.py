"""A dataset's four objects and their keywords, and the user's own samplers and intensity steps."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import volgrid
from tests.data.conftest import LESION, SHAPE
from volgrid import InputError
from volgrid.data import (
    Augment,
    FindingDataset,
    GridSampler,
    PatchDataset,
    RandomSampler,
    Recipe,
    Selection,
    SeriesDataset,
    VolumeDataset,
    load_model,
    predict,
    save_model,
    warp_batch,
)

pytestmark = pytest.mark.torch


class OnTheLesion:
    """Two patches at the lesion's near corner, and none of a healthy session."""

    def count(self, session):
        return 2 * len(session.lesions)

    def place(self, session, number, rng):
        x, y, z = np.rint(session.lesions.corners[0, :3]).astype(int)
        return z, y, x + rng.integers(2)


@dataclass
class Fixed:
    start: object = (0, 0, 0)
    patches: object = 1

    def count(self, session):
        return self.patches

    def place(self, session, number, rng):
        return self.start


@dataclass
class Offset:
    name: str = "offset"

    def __call__(self, volume, rng):
        return volume + rng.uniform(1, 2)


def images(dataset):
    dataset.set_epoch(0)
    return torch.stack([dataset[index]["image"] for index in range(len(dataset))])


@pytest.mark.parametrize(
    ("keywords", "sampler"),
    [
        ({"patches": 2}, RandomSampler(2)),
        ({"sampling": "lesions", "lesion_share": 0.5}, RandomSampler(lesion_share=0.5)),
        ({"sampling": "classes"}, RandomSampler(lesion_share=1, by_class=True)),
        ({"sampling": "grid", "overlap": 0.1}, GridSampler(0.1)),
    ],
)
def test_keywords_give_the_items_of_their_objects(store, keywords, sampler):
    short = PatchDataset(store, ["T1"], 16, spacing=2, subjects=["b"], mask="mask", flip=True, **keywords)
    objects = {"recipe": Recipe(["T1"], 16, spacing=2), "selection": Selection(["b"], mask="mask")}
    assert images(short).equal(images(PatchDataset(store, **objects, sampler=sampler, augment=Augment(flip=True))))


@pytest.mark.parametrize("kind", [PatchDataset, FindingDataset, VolumeDataset, SeriesDataset])
def test_a_keyword_beside_its_object_or_an_unknown_one_is_refused(store, kind):
    with pytest.raises(InputError, match="mask= is part of the short form of selection="):
        kind(store, ["T1"], selection=Selection(), mask="mask")
    with pytest.raises(InputError, match="selection is a Selection"):
        kind(store, ["T1"], selection=["a"])
    with pytest.raises(TypeError, match=rf"{kind.__name__}\(\) got an unexpected keyword argument 'subject'"):
        kind(store, ["T1"], subject="a")


def test_a_keyword_beside_a_recipe_replaces_that_field(store):
    changed = PatchDataset(store, recipe=Recipe(["T1"], 16, spacing=1, normalise=None), spacing=2)
    assert changed.recipe == PatchDataset(store, ["T1"], 16, spacing=2, normalise=None).recipe


def test_classes_cannot_be_balanced_without_patches_on_lesions():
    with pytest.raises(InputError, match="Give a lesion_share"):
        RandomSampler(by_class=True)


def test_a_sampler_is_checked_when_it_is_given(store):
    with pytest.raises(InputError, match="patches= is part of the short form of sampler="):
        PatchDataset(store, ["T1"], sampler=RandomSampler(), patches=2)
    for sampler in ("grid", RandomSampler, torch.utils.data.SequentialSampler([1])):
        with pytest.raises(InputError, match="methods count and place"):
            PatchDataset(store, ["T1"], sampler=sampler)
    with pytest.raises(InputError, match="Its sampler is a RandomSampler"):
        FindingDataset(store, ["T1"], sampler=Fixed())


def test_subjects_take_patterns_and_keep_their_order(store):
    def keys(subjects, **more):
        return [case.key for case in VolumeDataset(store, ["T1"], selection=Selection(subjects, **more)).cases]

    assert keys(["c", "[ab]", "b"]) == ["c/1", "a/1", "a/2", "a/0", "b/1"]
    assert keys(["*"], where={"session": "1"}) == ["a/1", "b/1", "c/1"]
    with pytest.raises(InputError, match=r"no subject 'z\*'"):
        keys(["z*"])
    with pytest.raises(KeyError, match="no subject 'z'"):
        keys(["z"])


@pytest.mark.parametrize("spacing", [None, (2, 0.5, 0.5)])
@pytest.mark.parametrize("targets", [{}, {"boxes": "mask"}])
def test_a_users_sampler_is_told_of_lesions_on_the_recipes_grid(store, spacing, targets):
    patches = PatchDataset(store, ["T1"], 4, mask="mask", spacing=spacing, sampler=OnTheLesion(), **targets)
    items = [patches[index] for index in range(len(patches))]
    assert [item["key"] for item in items] == [key for key in ("a/1", "a/2", "a/0", "b/1") for _ in range(2)]
    assert all((item["mask"] == 3).all() for item in items)
    if spacing is None:
        assert items[0]["start"][:2].tolist() == [LESION[0].start, LESION[1].start]


def test_a_users_sampler_may_pass_on_a_built_in_ones_place(store):
    class Passing(Fixed):
        def place(self, session, number, rng):
            return RandomSampler(lesion_share=1).place(session, number, rng)

    options = {"mask": "mask", "augment": Augment(rotate=30)}
    want = PatchDataset(store, ["T1"], 16, sampler=RandomSampler(1, 1), **options)
    assert images(PatchDataset(store, ["T1"], 16, sampler=Passing(), **options)).equal(images(want))


def test_a_patch_that_passes_the_far_end_is_padded(store):
    item = PatchDataset(store, ["T1"], 8, subjects=["b"], sampler=Fixed(np.subtract(SHAPE, 3)))[0]
    assert item["shape"].tolist() == [3, 3, 3]
    assert item["image"][0, :3, :3, :3].count_nonzero() == item["image"].count_nonzero() == 27


@pytest.mark.parametrize("start", [None, (0, 0), (0.5, 0, 0), (-1, 0, 0), (SHAPE[0], 0, 0), "abc", ([0, 1], 0, 0)])
def test_a_start_that_is_no_voxel_is_refused(store, start):
    with pytest.raises(InputError, match=r"Fixed.place gave .* for a/1, whose grid has the shape \(20, 48, 64\)"):
        PatchDataset(store, ["T1"], 8, sampler=Fixed(start))[0]


@pytest.mark.parametrize("count", [None, -1, 1.5, 0])
def test_a_wrong_count_is_refused(store, count):
    with pytest.raises(InputError, match=f"Fixed.count gave {count} for"):
        PatchDataset(store, ["T1"], 8, sampler=Fixed(patches=count))


def test_a_users_sampler_and_step_give_the_same_in_workers_and_deferred(store):
    def batch(workers, deferred):
        augment = Augment(rotate=20, flip=True, steps=[Offset()], probability={"offset": 0.7})
        options = {"mask": "mask", "sampler": OnTheLesion(), "augment": augment, "deferred": deferred}
        return next(iter(DataLoader(PatchDataset(store, ["T1"], 8, **options), 8, num_workers=workers)))

    want = batch(0, False)
    assert batch(1, False)["image"].equal(want["image"])
    deferred = warp_batch(batch(1, True), "cpu")
    torch.testing.assert_close(deferred["image"], want["image"], atol=1e-3, rtol=0)  # the device warps in float32
    assert deferred["mask"].equal(want["mask"])


def test_predict_covers_every_session_whatever_the_sampler(folder, tmp_path):
    store = volgrid.open(shutil.copytree(folder / "store", tmp_path / "store"))
    torch.manual_seed(0)
    network = torch.nn.Conv3d(1, 3, 3, padding=1)
    want = predict(network, PatchDataset(store, ["T1"], 16), "want")
    own = PatchDataset(store, ["T1"], 16, sampler=OnTheLesion(), augment=Augment(steps=[Offset()]))
    got = predict(network, own, "got")
    assert len(got) == len(want) == 5
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(store[one][...], store[other][...])
    assert PatchDataset(store, ["T1"], 16, sampler=GridSampler(0.5)).tiles.overlap == 0.5


def test_a_loaded_model_serves_as_its_folder(store, tmp_path):
    recipe = PatchDataset(store, ["T1"], 8).recipe
    save_model(tmp_path / "one", torch.nn.Conv3d(1, 2, 1), recipe)
    model = load_model(tmp_path / "one")
    assert load_model(model) is model and not model.placed
    assert load_model(model, "cpu").placed
    save_model(tmp_path / "two", model, recipe)
    windows = torch.rand(1, 1, 8, 8, 8)
    torch.testing.assert_close(load_model(tmp_path / "two")(windows), model(windows))


def offsets(store, seed=0, **odds):
    """What the step added to each (item, channel)."""
    options = {"subjects": ["b"], "sampler": Fixed(patches=200), "seed": seed}
    plain = images(PatchDataset(store, ["T1", "T2", "mask"], 2, **options))
    changed = PatchDataset(store, ["T1", "T2", "mask"], 2, augment=Augment(steps=[Offset()], **odds), **options)
    return (images(changed) - plain).mean(dim=(2, 3, 4))


def test_a_step_is_seeded_for_each_channel_and_leaves_masks_alone(store):
    added = offsets(store)
    assert added.equal(offsets(store)) and not added.equal(offsets(store, seed=1))
    assert (added[:, :2] > 0.99).all() and (added[:, 0] != added[:, 1]).all() and not added[:, 2].any()


def test_a_step_follows_both_probabilities(store):
    applied = offsets(store, probability={"offset": 0.3})[:, :2] > 0
    assert applied[:, 0].equal(applied[:, 1]) and 40 < applied[:, 0].sum() < 80  # 60, within three deviations
    applied = offsets(store, channel_probability={"offset": 0.5})[:, :2] > 0
    assert 78 < (applied[:, 0] != applied[:, 1]).sum() < 122
    assert Augment(steps=[Offset()], probability=0.3).with_flips(True).probability == {"offset": 0.3}
    assert replace(Augment.nnunet(), steps=[Offset()]).steps == (Offset(),)


def test_a_wrong_step_is_refused(store):
    for steps in ([Offset("gamma")], [Offset(), Offset()]):
        with pytest.raises(InputError, match="There is a step called"):
            Augment(steps=steps)
    for steps in (Offset(), [Offset], [lambda volume, rng: volume]):
        with pytest.raises(InputError, match="intensity step"):
            Augment(steps=steps)

    @dataclass
    class Giving:
        result: object
        name = "giving"

        def __call__(self, volume, rng):
            return self.result

    for result, message in ((None, "gave NoneType"), (torch.zeros(1), r"gave the shape \(1,\)")):
        with pytest.raises(InputError, match=message):
            PatchDataset(store, ["T1"], 4, augment=Augment(steps=[Giving(result)]))[0]
    with pytest.raises(InputError, match="cannot be pickled"):
        PatchDataset(store, ["T1"], 4, augment=Augment(steps=[Giving(None)]), deferred=True)
