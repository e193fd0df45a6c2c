import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference

import volgrid
from tests.ingest.files import head, write_nifti
from volgrid import Grid, InputError, VolgridError
from volgrid.data import Augment, PatchDataset, VolumeDataset, predict
from volgrid.data.blending import Blend
from volgrid.data.placing import grid_starts
from volgrid.ingest import ingest


@pytest.fixture
def own(folder, tmp_path):
    return volgrid.open(shutil.copytree(folder / "store", tmp_path / "store"))


def network(channels=1, classes=4, seed=0):
    """Its zero padding makes overlapping windows disagree."""
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Conv3d(channels, classes, 5, padding=2, bias=False), torch.nn.Dropout(0.5))


@torch.no_grad()
def monai_scores(image, size, model, overlap=0.25):
    return sliding_window_inference(image[None], size, 4, model, overlap, "gaussian")[0]


@given(data=st.data(), overlap=st.sampled_from([0, 0.25, 0.5, 0.8]))
def test_the_parts_of_a_blend_are_monais_scores(data, overlap):
    size = data.draw(st.tuples(*[st.integers(1, 6)] * 3))
    shape = data.draw(st.tuples(*(st.integers(side, 11) for side in size)))
    model, image = network().eval().requires_grad_(False), torch.randn(1, *shape)
    blend, want = Blend(shape, size, grid_starts(shape, size, overlap)), monai_scores(image, size, model, overlap)
    covered = np.zeros(shape, bool)
    for start in blend.windows():
        first, scores = blend.add(start, model(image[:, *map(slice, start, np.add(start, size))]))
        region = tuple(map(slice, first, first + scores.shape[1:]))
        torch.testing.assert_close(scores, want[:, *region], atol=1e-5, rtol=0)
        covered[region] = True
    assert covered.all() and not blend._carried


@pytest.mark.parametrize(
    "options", [{}, {"spacing": 1.7}, {"spacing": (1.5, 0.8, 3), "orientation": "LSP"}, {"orientation": "SAR"}]
)
def test_a_prediction_is_monais_taken_back_to_the_native_grid(own, options):
    model, size, options = network(2), (8, 16, 12), options | {"subjects": ["b"]}
    patches = PatchDataset(own, ["T1", "T2"], size, augment=Augment.nnunet(), flip=True, **options)
    assert predict(model, patches, "guess", batch_size=3, names={1: "one"}) == ["b/1/guess"] and model[1].training
    item, guess = VolumeDataset(own, ["T1", "T2"], **options)[0], own["b/1/guess"]
    scores = monai_scores(item["image"], size, model.eval())
    native = volgrid.resample(scores, Grid(scores.shape[1:], item["affine"].numpy()), own["b/1/T1"].grid).numpy()
    np.testing.assert_allclose(np.take_along_axis(native, guess[...][None], 0)[0], native.max(axis=0), atol=1e-5)
    assert (guess.grid, guess.kind, guess.mask_of, guess.names) == (own["b/1/T1"].grid, "mask", "b/1/T1", {1: "one"})


def test_flips_are_averaged_and_one_channel_is_a_logit_and_a_small_scan_is_padded(own):
    model, patches = network(classes=1).eval(), PatchDataset(own, ["T1"], (8, 32, 64), subjects=["c"], patches=1)
    predict(model, patches, "guess", flip=[0, 2])
    window = patches[0]["image"]
    logits = sum(model(window.flip(axes)).flip(axes) for axes in ([], [1], [3], [1, 3]))
    np.testing.assert_array_equal(own["c/1/guess"][...], logits[0, :6, :30] > 0)


@pytest.mark.parametrize("spacing", [None, 1.0])
def test_a_registered_scans_prediction_lies_on_its_own_voxels(spacing, tmp_path):
    for visit, shift in (("1", 0), ("2", 3)):
        write_nifti(
            tmp_path / f"in/a/{visit}/T1.nii", np.roll(head(), shift, 2), np.eye(4) + 2 * shift * np.eye(4, k=3)
        )
    ingest(tmp_path / "in", tmp_path / "store", register=True)
    store, cut = volgrid.open(tmp_path / "store"), float(head().mean())
    predict(torch.nn.Identity(), PatchDataset(store, ["T1"], 16, spacing=spacing), "bright")
    for visit in "12":
        scan, guess = store[f"a/{visit}/T1"], store[f"a/{visit}/bright"]
        wrong = [np.mean(np.roll(guess, off, 2)[..., 4:] != (scan[..., 4:] > cut)) for off in (0, -1, 1)]
        assert guess.grid == scan.grid and wrong[0] < min(0.02, *wrong[1:])  # the registration is off by a fraction
    assert np.mean(store["a/2/bright"].aligned[..., :-3] == store["a/1/bright"][..., :-3]) > 0.98


def test_it_resumes_splits_across_ranks_and_notices_other_weights(own):
    model, patches, calls = network(), PatchDataset(own, ["T1"], (20, 48, 64)), []
    model.register_forward_hook(lambda *_: calls.append(1))
    assert predict(model, patches, "guess", rank=1, ranks=2) == ["a/2/guess", "b/1/guess"] and len(calls) == 2
    assert len(predict(model, patches, "guess")) == 5 and len(calls) == 5
    before = own["b/1/guess"][...]
    model[0].weight.data *= -1
    predict(model, patches, "guess")
    assert len(calls) == 10 and np.mean(own["b/1/guess"][...] == before) < 0.01


def test_a_failed_session_is_named_and_loses_no_other(own):
    class Fragile(torch.nn.Module):
        def forward(self, batch):
            return [batch / batch[:, :, -1:].abs().sum(), None]

    with pytest.raises(VolgridError, match=r"1 of 5 sessions have no guess.*\nc/1: [\d,]+ class scores are NaN"):
        predict(Fragile(), PatchDataset(own, ["T1"], (20, 48, 64)), "guess")
    assert [key for key in own if key.endswith("guess")] == [f"{key}/guess" for key in ("a/0", "a/1", "a/2", "b/1")]


def test_mistakes_are_named_and_nothing_is_overwritten(own):
    patches = PatchDataset(own, ["T1"], 16)
    for arguments, message in (
        ((network(), patches, "mask"), "a/1/mask exists, and is not a prediction"),
        ((network(), patches, "a/b"), "key"),
        ((network(), PatchDataset(own, ["T1"], transform=print), "x"), "no transform"),
        ((network(), VolumeDataset(own, ["T1"]), "x"), "takes a PatchDataset"),
    ):
        with pytest.raises(InputError, match=message):
            predict(*arguments)
    with pytest.raises(VolgridError, match="a score for each class at each voxel"):
        predict(torch.nn.MaxPool3d(2), patches, "x")
