import numpy as np
import pytest
import torch
from monai.inferers import sliding_window_inference

import volgrid
from tests.ingest.files import head, write_nifti
from volgrid import Grid, InputError, Labels, VolgridError
from volgrid.data import Augment, PatchDataset, VolumeDataset, predict
from volgrid.ingest import ingest

pytestmark = pytest.mark.torch


def network(channels=1, classes=4, seed=0):
    """Its zero padding makes overlapping windows disagree."""
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Conv3d(channels, classes, 5, padding=2, bias=False), torch.nn.Dropout(0.5))


@torch.no_grad()
def monai_scores(image, size, model, overlap=0.25):
    return sliding_window_inference(image[None], size, 4, model, overlap, "gaussian")[0]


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


def test_ranks_share_the_sessions_and_only_resuming_skips_any(own):
    model, patches, windows = network(), PatchDataset(own, ["T1"], (20, 48, 64)), []
    model.register_forward_hook(lambda _, given, __: windows.append(len(given[0])))
    assert predict(model, patches, "guess", rank=1, ranks=2) == ["a/2/guess", "b/1/guess"] and windows == [2]
    assert len(predict(model, patches, "guess", resume=True)) == 5 and windows == [2, 3]
    before = own["b/1/guess"][...]
    model[0].weight.data *= -1
    predict(model, patches, "guess", resume=True)
    assert windows == [2, 3, 4, 1] and np.mean(own["b/1/guess"][...] == before) < 0.01


def test_a_change_inside_the_model_gives_new_masks(own):
    patches, model = PatchDataset(own, ["T1"], 32, subjects=["b"], normalise=None), torch.nn.Threshold(0, -1)
    for model.threshold in (500, 1500):
        predict(model, patches, "guess")
        np.testing.assert_array_equal(own["b/1/guess"][...], own["b/1/T1"][...] > model.threshold)


def test_a_correction_is_kept(own):
    patches = PatchDataset(own, ["T1"], 32, subjects=["b", "c"])
    predict(network(), patches, "guess")
    own.write("b/1/guess", corrected := own["b/1/mask"][...], like="b/1/guess")
    before = own["c/1/guess"][...]
    with pytest.warns(match="b/1/guess has been corrected by a person"):
        predict(network(seed=1), patches, "guess")
    assert (own["b/1/guess"][...] == corrected).all() and (own["c/1/guess"][...] != before).any()


def z_scores(store):
    return VolumeDataset(store, ["T1"], subjects=["b"])[0]["image"][0]


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x - 0.5,
        lambda x: torch.sigmoid(x - 0.5),
        lambda x: x > 0.5,
        lambda x: {"out": torch.cat([0.5 - x, x - 0.5], 1).softmax(1)},
        lambda x: x.numpy() - 0.5,
        [lambda x: x - 0.25, lambda x: x - 0.75],
        [lambda x: x - 0.5, lambda x: torch.sigmoid(x - 0.5)],
    ],
)
def test_any_callable_runs_and_its_scores_are_told(own, model):
    predict(model, PatchDataset(own, ["T1"], 16, subjects=["b"]), "guess")
    np.testing.assert_array_equal(own["b/1/guess"][...], z_scores(own) > 0.5)


@pytest.mark.parametrize("size", [(48, 64), (1, 48, 64), (8, 48, 64)])
def test_a_2d_network_sees_each_slice(own, size):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(1, 3, 3, padding=1)
    predict(model, PatchDataset(own, ["T1"], size, subjects=["b"]), "guess")
    assert np.mean(own["b/1/guess"][...] == model(z_scores(own)[:, None]).argmax(1).numpy()) > 0.9999


@pytest.mark.parametrize("last", [torch.nn.Identity(), torch.sigmoid])
@pytest.mark.parametrize("spacing", [None, (2, 0.5, 0.5)])
def test_regions_are_painted_in_order(own, last, spacing):
    def model(x):
        return last(torch.cat([x, x + 1, x - 1], 1) * 0.1)

    labels = Labels(regions={"core": [1, 3], "whole": [1, 2, 3], "enhancing": [3]})
    patches = PatchDataset(own, ["T1"], 24, subjects=["b"], spacing=spacing)
    predict(model, patches, "guess", labels=labels)
    item, native = VolumeDataset(own, ["T1"], subjects=["b"], spacing=spacing)[0], own["b/1/T1"].grid
    values = volgrid.resample(item["image"][0], Grid(item["shape"].tolist(), item["affine"].numpy()), native)
    assert np.mean(own["b/1/guess"][...] == np.array([0, 2, 1, 3])[np.digitize(values, [-1, 0, 1])]) > 0.999
    with pytest.raises(InputError, match=r"Labels\(regions="):
        predict(model, patches, "guess", names={1: "a", 2: "b", 3: "c"})


def test_scores_that_change_their_kind_are_refused(own):
    scales = iter([0.1, 5])
    with pytest.raises(InputError, match='outputs="logits"'):
        predict(lambda x: x.sigmoid() * next(scales), PatchDataset(own, ["T1"], 16), "guess")


@pytest.mark.parametrize("channels", [1, 3])
def test_probabilities_lie_on_the_scans_voxels_and_agree_with_the_mask(own, channels):
    options, model = {"subjects": ["b"], "spacing": 1.4, "orientation": "SAR"}, network(classes=channels).eval()
    predict(model, patches := PatchDataset(own, ["T1"], 16, **options), "guess", probabilities=True)
    item, stored = VolumeDataset(own, ["T1"], **options)[0], own["b/1/guess_probabilities"]
    scores = monai_scores(item["image"], (16, 16, 16), model)
    scores = volgrid.resample(scores, Grid(scores.shape[1:], item["affine"].numpy()), stored.grid)
    np.testing.assert_allclose(stored[...], scores.softmax(0) if channels > 1 else scores[0].sigmoid(), atol=1e-5)
    assert np.mean(own["b/1/guess"][...] == (stored[...].argmax(0) if channels > 1 else stored[...] > 0.5)) > 0.9999
    predict(model, patches, "guess")
    assert "b/1/guess_probabilities" not in own


@pytest.mark.parametrize("model", [lambda x: 3 * x - 5, lambda x: torch.cat([x * 0, 3 * x - 5, x * 0 - 9], 1)])
def test_stored_probabilities_are_scored_as_detection_maps(own, model, tmp_path):
    patches = PatchDataset(own, ["mask"], 32)
    predict(model, patches, "guess", probabilities=True)
    run = volgrid.score("guess_probabilities", tmp_path / "run", truth="mask", store=own.url, suite="detection-maps")
    assert set(run.items["status"]) == {"read"} and run.summary["scores"]["ap"]["mean"] == 1


def test_only_the_largest_part_of_chosen_labels_is_kept(own):
    parts = np.zeros((20, 48, 64), np.uint8)
    parts[1:4, 1:4, 1:4], parts[9, 9, 9], parts[12:15, 20, 20], parts[18, 40, 40] = 1, 1, 2, 2
    own.write("b/1/parts", parts, like="b/1/T1", kind="mask")
    patches = PatchDataset(own, ["parts"], 32, subjects=["b"])
    for largest, counts in ((False, [28, 4]), ([2], [28, 3]), (True, [27, 3])):
        predict(lambda x: -(x - torch.arange(3).view(3, 1, 1, 1)).abs(), patches, "guess", largest=largest)
        assert np.bincount(own["b/1/guess"][...].ravel())[1:].tolist() == counts


def test_paired_labels_swap_in_mirrored_prediction(own):
    def by_side(x):
        """The patient's left is at the low columns, in "SAR"."""
        left = (torch.arange(x.shape[-1]) < x.shape[-1] // 2).float().expand_as(x)
        return torch.cat([x * 0 - 1, left, 1 - left], 1)

    own.write("d/1/T1", np.ones((4, 4, 8), "f4"), grid=Grid((4, 4, 8), np.eye(4)[[2, 1, 0, 3]]), kind="image")
    patches = PatchDataset(own, ["T1"], (4, 4, 8), subjects=["d"])
    predict(by_side, patches, "guess", flip=True, names={1: "kidney_left", 2: "kidney_right"})
    assert own["d/1/guess"][0, 0].tolist() == [1] * 4 + [2] * 4


def test_a_scan_without_numbers_is_named_and_a_replaced_one_is_read_as_it_is_now(own):
    own.write("b/1/T2", np.full((20, 48, 64), np.nan, "f4"), like="b/1/T2")
    patches = PatchDataset(own, ["T2"], 32, missing="skip")
    own.write("a/1/T2", own["a/2/T2"][...], like="a/1/T2")
    with pytest.raises(VolgridError, match=r"(?s)1 of 4 .*b/1/T2 has no voxel that is a number"):
        predict(network(), patches, "guess")
    assert [key for key in own if key.endswith("guess")] == ["a/0/guess", "a/1/guess", "a/2/guess"]
    np.testing.assert_array_equal(own["a/1/guess"][...], own["a/2/guess"][...])


def test_a_failed_session_is_named_and_loses_no_other(own):
    class Fragile(torch.nn.Module):
        def forward(self, batch):
            return [batch / batch[:, :, -1:].abs().sum((2, 3, 4), keepdim=True), None]

    with pytest.raises(VolgridError, match=r"1 of 5 results were not made.*\nc/1/guess: [\d,]+ class scores are NaN"):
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
