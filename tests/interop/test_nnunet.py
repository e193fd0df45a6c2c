"""volgrid's steps against nnU-Net's own, on made-up plans and scans."""

import json
import pathlib
import shutil
import subprocess
from types import SimpleNamespace

import dcm2niix
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.postprocessing.remove_connected_components import remove_all_but_largest_component_from_segmentation
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import write_nifti
from tests.interop.rig import HIPPOCAMPUS, REGIONS
from volgrid import Grid, InputError
from volgrid.data import Augment, load_model, predict, save_model
from volgrid.data.read import Reader
from volgrid.data.workers.packed import Packed
from volgrid.ingest import ingest
from volgrid.interop.nnunet.batches import Batches
from volgrid.interop.nnunet.cohort import PlannedCase, RawCohort
from volgrid.interop.nnunet.trainer import VolgridTrainer
from volgrid.notes import Note
from volgrid.predict.cases import FileCase, StoredCase
from volgrid.predict.nnunet.plan import Plan
from volgrid.predict.nnunet.preprocessing import Stored, nonzero_box, preprocessed
from volgrid.predict.nnunet.volumes import PlanPreprocessing
from volgrid.store.nifti_arrays import NiftiHeader

pytestmark = pytest.mark.torch

SCHEMES = ["ZScoreNormalization", "CTNormalization", "NoNormalization", "RescaleTo01Normalization"]


def plans_of(spacing=(1, 1, 1), transpose=(0, 1, 2), scheme=SCHEMES[0], masked=False, reader="SimpleITKIO", **more):
    axes, default = len(spacing), {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}
    shape = {"n_stages": 2, "features_per_stage": [4, 4], "conv_op": f"torch.nn.Conv{axes}d", "conv_bias": True}
    shape |= {"kernel_sizes": [[3] * axes] * 2, "strides": [[1] * axes, [2] * axes], "n_conv_per_stage": [1, 1]}
    shape |= {"n_conv_per_stage_decoder": [1], "norm_op": f"torch.nn.InstanceNorm{axes}d", "norm_op_kwargs": {}}
    network = {"network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet"}
    own = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [8, 16, 12][-axes:],
        "spacing": list(spacing),
        "normalization_schemes": [scheme],
        "use_mask_for_norm": [masked],
        "architecture": network | {"arch_kwargs": shape, "_kw_requires_import": ["conv_op", "norm_op"]},
    }
    for name, changed in {"data": {}, "seg": {"is_seg": True, "order": 1}, "probabilities": {"order": 1}}.items():
        own |= {
            f"resampling_fn_{name}": "resample_data_or_seg_to_shape",
            f"resampling_fn_{name}_kwargs": default | changed,
        }
    return {
        "transpose_forward": list(transpose),
        "transpose_backward": np.argsort(transpose).tolist(),
        "image_reader_writer": reader,
        "label_manager": "LabelManager",
        "configurations": {"only": own | more},
        "foreground_intensity_properties_per_channel": {
            "0": {"mean": 90, "std": 40, "percentile_00_5": 20, "percentile_99_5": 160}
        },
    }


def with_torch_resampling(plans, separate=None):
    for name in ("data", "seg", "probabilities"):
        options = {"is_seg": name == "seg", "force_separate_z": separate, "memefficient_seg_resampling": False}
        own = {f"resampling_fn_{name}": "resample_torch_fornnunet", f"resampling_fn_{name}_kwargs": options}
        plans["configurations"]["only"] |= own
    return plans


def described(labels=HIPPOCAMPUS):
    return {"channel_names": {"0": "MR"}, "file_ending": ".nii.gz"} | labels


def scan(seed=0, shape=(13, 27, 22)):
    """Smooth, with zeros round it and a hole in it."""
    voxels = 100 + 300 * ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    voxels[np.abs(voxels) < 1] = 1
    voxels[:2], voxels[:, -3:], voxels[..., :1], voxels[5:7, 9:12, 9:12], voxels[:, :5, :6] = 0, 0, 0, 0, 0
    return voxels.astype(np.int16)


SPACINGS = st.sampled_from([(1, 1, 1), (1.3, 0.8, 0.9), (4, 1, 1), (0.7, 3.5, 1), (4, 4, 1), (2, 0.5, 0.6)])


@given(
    own=SPACINGS,
    target=SPACINGS | st.just((0.9, 1.2)),
    transpose=st.permutations(range(3)),
    scheme=st.sampled_from(SCHEMES),
    masked=st.booleans(),
)
@settings(max_examples=40)
def test_a_case_is_preprocessed_as_nnunet_does_it(own, target, transpose, scheme, masked):
    plans, voxels = plans_of(target, transpose, scheme, masked), scan()
    manager, properties = PlansManager(plans), {"spacing": np.float32(own).tolist()}
    want = DefaultPreprocessor(False).run_case_npy(
        voxels[None], None, properties, manager, manager.get_configuration("only"), described()
    )[0]
    plan, channels = Plan.of(plans, "only", described()), [Stored("x", voxels)]
    got = preprocessed(
        plan, plan.frame(NiftiHeader(Grid.unoriented(voxels.shape, own)), nonzero_box(channels)), channels
    )
    np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


def test_the_spacing_is_what_the_plans_reader_takes_from_the_header():
    plan, box = Plan.of(plans_of((1.5, 1.1, 1.1)), "only", described()), [(0, 10)] * 3
    for seed in range(300):  # 3 is not more than three times 1, however a tilt rounds them
        affine = np.eye(4, dtype=np.float32)
        affine[:3, :3] = Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 0.15, 3)).as_matrix() * [3, 1, 1]
        assert plan.frame(NiftiHeader(Grid((10,) * 3, affine)), box).across is None
    in_microns = NiftiHeader(Grid((10,) * 3, np.diag([0.002] * 3 + [1])), unit_mm=0.001)
    assert Plan.of(plans_of(reader="NibabelIO"), "only", described()).frame(in_microns, box).shape == (20,) * 3
    with pytest.raises(InputError, match="cannot be turned"):
        Plan.of(plans_of(reader="NibabelIOWithReorient"), "only", described()).frame(
            NiftiHeader(Grid.unoriented((10,) * 3)), box
        )


def test_only_the_lower_case_name_is_the_ignored_label():
    labels = Plan.of(plans_of(), "only", described({"labels": {"background": 0, "Ignore": 1, "b": 2}})).recipe.labels
    assert (labels.ignore, labels.channels) == (None, 3)


def results(folder, plans, labels=HIPPOCAMPUS, **more):
    """Two folds with random weights."""
    manager, own = PlansManager(plans), plans["configurations"]["only"]
    heads = manager.get_label_manager(described(labels)).num_segmentation_heads
    inputs = len(own["normalization_schemes"])
    for fold in range(2):
        torch.manual_seed(fold)
        network = nnUNetTrainer.build_network_architecture(manager, manager.get_configuration("only"), inputs, heads)
        about = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "only", "device": torch.device("cpu")}}
        about |= {"inference_allowed_mirroring_axes": (len(own["spacing"]) - 1,), "_best_ema": np.float32(0.5)} | more
        (folder / f"fold_{fold}").mkdir(parents=True)
        torch.save(about | {"network_weights": network.state_dict()}, folder / f"fold_{fold}/checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(described(labels)))
    return folder


@pytest.mark.parametrize(
    ("options", "own", "labels"),
    [
        ({"spacing": (1.2, 0.8, 1.1)}, (1, 1, 1), HIPPOCAMPUS),
        ({"spacing": (3, 2.5, 2.5), "masked": True}, (1, 1, 1), REGIONS),
        ({"spacing": (3.3, 1, 1), "transpose": (1, 2, 0), "scheme": "CTNormalization"}, (0.9, 4, 0.8), HIPPOCAMPUS),
        ({"spacing": (0.8, 0.8)}, (5, 1, 1), REGIONS),
        (
            {"spacing": (1.2, 0.8, 1), "transpose": (2, 0, 1), "reader": "NibabelIOWithReorient"},
            (1, 1.5, 1),
            HIPPOCAMPUS,
        ),
    ],
)
def test_masks_and_probabilities_are_nnunets(options, own, labels, cli, tmp_path):
    model, affine = results(tmp_path / "model", plans := plans_of(**options), labels), np.diag([*own[::-1], 1.0])
    path = write_nifti(tmp_path / "in/a_0000.nii.gz", scan(), affine[[1, 2, 0, 3]] * [-1, 1, 1, 1])
    (theirs := nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)).initialize_from_trained_model_folder(
        model, None
    )
    files = PlansManager(plans).image_reader_writer_class()
    image, properties = files.read_images([str(path)])
    mask, scores = theirs.predict_single_npy_array(image, properties, None, None, True)
    files.write_seg(mask, str(tmp_path / "want.nii.gz"), properties)
    assert cli("predict", model, path.parent, "--out", tmp_path / "out", "--probabilities").status == 0
    got, want = (np.asarray(nib.load(tmp_path / name).dataobj) for name in ("out/a.nii.gz", "want.nii.gz"))
    assert len(np.unique(want)) == 3 and np.mean(got != want) < 0.004  # nnU-Net blends in half precision
    ours = files.read_images([str(tmp_path / "out/probabilities/a.nii.gz")])[0] if "reader" not in options else scores
    assert np.abs(ours - scores).mean() < 1e-3
    ingest(path, tmp_path / "store", key="a/1/MR")
    orientation = [] if "reader" in options else ["--orientation", path]
    assert cli("predict", model, "--store", tmp_path / "store", *orientation).status == 0
    np.testing.assert_array_equal(volgrid.open(tmp_path / "store")["a/1/prediction"][...], got.T)


def nnunets_mask(model, paths, out):
    """Written to `out` by nnU-Net's own predictor, reader and writer."""
    theirs = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    theirs.initialize_from_trained_model_folder(model, None)
    files = theirs.plans_manager.image_reader_writer_class()
    image, properties = files.read_images(list(map(str, paths)))
    files.write_seg(theirs.predict_single_npy_array(image, properties), str(out), properties)
    return out


def assert_nearly_the_same(got, want):
    assert got.shape == want.shape and len(np.unique(want)) == 3
    assert np.mean(got != want) < 0.004  # nnU-Net blends in half precision


@pytest.mark.parametrize("device_path", [False, True])
@pytest.mark.parametrize(("own", "target"), [((1, 1, 1), (1.2, 0.8, 1.1)), ((4, 1, 1), (3.3, 0.9, 1.05))])
def test_plans_with_torch_resampling_that_inherit(own, target, device_path, request, tmp_path):
    plans = with_torch_resampling(plans_of(target))
    parent = plans["configurations"]["parent"] = plans["configurations"]["only"]
    kept = {name: parent[name] for name in ("spacing", "normalization_schemes")}
    plans["configurations"] |= {"only": {"inherits_from": "parent"} | kept, "parent": parent | {"spacing": [9] * 3}}
    model = results(tmp_path / "model", plans)
    path = write_nifti(tmp_path / "in/a_0000.nii.gz", scan(), np.diag([*own[::-1], 1.0]))
    if device_path:
        request.getfixturevalue("torch_path")
    (got,) = predict(model, path, out=tmp_path / "out")
    want = nnunets_mask(model, [path], tmp_path / "want.nii.gz")
    assert_nearly_the_same(nib.load(got).get_fdata(), nib.load(want).get_fdata())


@pytest.mark.parametrize("colour", ["grey", "colour", "grey saved as colour"])
def test_a_model_of_pictures_writes_pictures(colour, tmp_path):
    names = {"0": "grey"} if colour == "grey" else {"0": "R", "1": "G", "2": "B"}
    schemes = {"normalization_schemes": ["RGBTo01Normalization", *SCHEMES[::3]][: len(names)]}
    plans = plans_of((1, 1), reader="NaturalImage2DIO", use_mask_for_norm=[False] * len(names), **schemes)
    plans["foreground_intensity_properties_per_channel"] |= {"1": {}, "2": {}}
    model = results(tmp_path / "model", plans, HIPPOCAMPUS | {"channel_names": names, "file_ending": ".png"})
    pixels = np.moveaxis(scan(shape=(13, 47, 42))[8:11].clip(0, 255).astype(np.uint8), 0, -1)
    pixels = {"grey": pixels[..., 0], "colour": pixels, "grey saved as colour": pixels[..., [0, 0, 0]]}[colour]
    (tmp_path / "in").mkdir()
    Image.fromarray(pixels).save(path := tmp_path / "in/a_0000.png")
    assert predict(model, path.parent, out=tmp_path / "out") == [tmp_path / "out/a.png"]
    got, want = Image.open(tmp_path / "out/a.png"), Image.open(nnunets_mask(model, [path], tmp_path / "want.png"))
    assert_nearly_the_same(np.asarray(got), np.asarray(want))


def test_a_mask_has_the_shape_of_a_file_with_two_axes_or_four(tmp_path):
    model, affine = results(tmp_path / "model", plans_of((0.9, 1.2))), np.diag([0.7, 1.1, 1, 1])
    (tmp_path / "in").mkdir()
    for name, voxels in (("two", scan()[8].T), ("three", scan().T), ("four", scan().T[..., None])):
        nib.Nifti1Image(voxels, affine).to_filename(tmp_path / f"in/{name}_0000.nii.gz")
    got = {path.name[:-7]: nib.load(path).get_fdata() for path in predict(model, tmp_path / "in", out=tmp_path / "out")}
    want = nnunets_mask(model, [tmp_path / "in/two_0000.nii.gz"], tmp_path / "want.nii.gz")
    assert_nearly_the_same(got["two"], nib.load(want).get_fdata())
    np.testing.assert_array_equal(got["four"], got["three"][..., None])


def test_a_trainer_that_is_not_installed_is_done_without_if_the_weights_fit(tmp_path):
    path, masks = write_nifti(tmp_path / "in/a.nii.gz", scan()), []
    for trainer in ("nnUNetTrainer", "Elsewhere"):
        model = results(tmp_path / trainer, plans_of(), trainer_name=trainer)
        masks += predict(model, path, out=model / "out")
    assert masks[0].read_bytes() == masks[1].read_bytes()
    (plans := plans_of())["configurations"]["only"]["architecture"]["arch_kwargs"]["features_per_stage"] = [4, 8]
    (model / "plans.json").write_text(json.dumps(plans))
    with pytest.raises(InputError, match="The trainer Elsewhere is not installed, and its weights do not fit"):
        load_model(model)
    with pytest.raises(InputError, match="cannot hold nnU-Net's preprocessing"):
        save_model(tmp_path / "saved", loaded := load_model(tmp_path / "nnUNetTrainer"), loaded.recipe)


def test_a_series_and_its_dcm2niix_file_give_one_mask(shared_data, cli, tmp_path):
    series = shared_data / "sarcoma/dicom/STS_002/PET/image"
    subprocess.run([dcm2niix.bin, "-z", "y", "-f", "a", "-b", "n", "-o", tmp_path, series], check=True)
    described_as_pet = HIPPOCAMPUS | {"channel_names": {"0": "PET"}}
    model = results(tmp_path / "model", plans_of((12, 12, 12), patch_size=[32] * 3), described_as_pet)
    with pytest.warns(Note, match="a: its axes, SAL, are taken as they lie"):
        nifti = nib.load(*predict(model, converted := tmp_path / "a.nii.gz", out=tmp_path / "nifti"))

    def agreement(*options):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        assert cli("predict", model, series, "--out", tmp_path / "out", *options).status == 0
        ours, theirs = (nib.as_closest_canonical(one) for one in (nib.load(tmp_path / "out/image.nii.gz"), nifti))
        return np.mean(ours.get_fdata() == theirs.get_fdata())

    done = cli("predict", model, series, "--out", tmp_path / "out")
    assert done.status == 1 and "Give --orientation" in done.err
    codes = "".join(nib.aff2axcodes(nifti.affine))
    assert f"give {codes[::-1]}" in cli("predict", model, series, "--out", tmp_path, "--orientation", codes).err
    assert agreement("--orientation", converted) > 0.9999 and agreement("--orientation", codes[::-1]) > 0.9999
    assert agreement("--orientation", "native") < 0.9
    (model / "fold_0/validation").mkdir()
    nifti.to_filename(model / "fold_0/validation/a.nii.gz")
    assert agreement() > 0.9999


def test_validation_on_several_ranks_meets_at_nnunets_barriers(monkeypatch, tmp_path):
    for count, ranks in ((41, 2), (42, 2), (43, 2), (130, 3), (1, 2)):
        for rank in range(ranks):
            events, trainer = [], object.__new__(VolgridTrainer)
            vars(trainer).update(output_folder=tmp_path, inference_allowed_mirroring_axes=None, is_ddp=True)
            vars(trainer).update(_plan=Plan.of(plans_of(), "only", described()), network=torch.nn.Identity())
            vars(trainer).update(
                do_split=lambda n=count: ([], range(n)), set_deep_supervision_enabled=bool, _evaluate=str
            )
            module = "volgrid.interop.nnunet.trainer"
            monkeypatch.setattr(f"{module}.rank_of", lambda own=(rank, ranks): own)
            monkeypatch.setattr(f"{module}.run_jobs", lambda _, jobs, __, to=events: to.extend("c" * len(jobs)))
            monkeypatch.setattr(torch.distributed, "barrier", lambda to=events: to.append("|"))
            trainer.perform_actual_validation()
            cases = range(len(range(count)[rank::ranks]))
            want = ["c|" if at < count // ranks - 1 and (at + 1) % 20 == 0 else "c" for at in cases]
            assert "".join(events) == "".join(want) + "|"


@pytest.mark.parametrize("moved_by", ["origin", "registration", "nothing, in nnU-Net's own files"])
def test_channels_of_one_shape_are_laid_on_each_other_by_their_places(moved_by, tmp_path):
    plans = plans_of(
        scheme="NoNormalization", normalization_schemes=["NoNormalization"] * 2, use_mask_for_norm=[False] * 2
    )
    plans["foreground_intensity_properties_per_channel"]["1"] = plans["foreground_intensity_properties_per_channel"][
        "0"
    ]
    plan = Plan.of(plans, "only", described() | {"channel_names": {"0": "T1", "1": "T2"}})
    voxels, shifted = np.pad(scan(), 4), np.eye(4)
    shifted[0, 3] = 0 if moved_by == "registration" else 3
    second = voxels if "own" in moved_by else np.roll(voxels, -3, axis=2)
    paths = [
        write_nifti(tmp_path / "a_0000.nii", voxels, np.eye(4)),
        write_nifti(tmp_path / "a_0001.nii", second, shifted),
    ]
    found = [ingest(path, tmp_path / "store", key=f"a/1/T{at}").found[0] for at, path in enumerate(paths, 1)]
    if moved_by == "registration":
        sitk.WriteTransform(sitk.TranslationTransform(3, (3, 0, 0)), tmp_path / "t.tfm")  # in LPS
        assert not ingest([], tmp_path / "store", reference="T1", transforms={"a/1/T2": tmp_path / "t.tfm"}).failed
    store = volgrid.open(tmp_path / "store")
    files = FileCase("a", dict(zip(plan.recipe.sequences, found, strict=True)))
    case = files if "own" in moved_by else StoredCase(store, "a/1", plan.recipe.sequences)
    window = PlanPreprocessing(plan, "native").volume(case.read(), torch.device("cpu")).window((0, 0, 0)).numpy()
    assert window[0].std() > 10
    np.testing.assert_allclose(window[1], window[0], atol=1e-3)


def test_cases_keep_any_names_under_a_trainer_of_the_earlier_signature(cli, tmp_path, monkeypatch):
    def build(architecture, options, imported, inputs, outputs, enable_deep_supervision=True):
        return get_network_from_plans(architecture, options, imported, inputs, outputs, True, enable_deep_supervision)

    trainer = SimpleNamespace(build_network_architecture=build)
    monkeypatch.setattr("nnunetv2.utilities.find_objects.recursive_find_trainer_class_by_name", lambda name: trainer)
    model, names = (
        results(tmp_path / "model", plans_of(), trainer_name="Own"),
        ["MR_001", "label_5", "roi_4", "sub-01_ses-1_T1w", "sub-01_ses-1_T2w"],
    )
    for name in names:
        write_nifti(tmp_path / f"in/{name}_0000.nii.gz", scan())
    assert cli("predict", model, tmp_path / "in", "--out", tmp_path / "out").status == 0
    assert sorted(path.name for path in (tmp_path / "out").glob("*.nii.gz")) == [f"{name}.nii.gz" for name in names]


def test_its_postprocessing_is_applied(cli, tmp_path):
    model, path = results(tmp_path / "model", plans_of()), write_nifti(tmp_path / "in/a.nii.gz", scan())
    assert cli("predict", model, path, "--out", tmp_path / "raw").status == 0
    steps, folder = [[1, 2], 2], model / "crossval_results_folds_0_1"
    folder.mkdir()
    chosen = {"postprocessing_fns": [remove_all_but_largest_component_from_segmentation.__name__] * 2}
    chosen["postprocessing_kwargs"] = [{"labels_or_regions": step} for step in steps]
    (folder / "postprocessing.json").write_text(json.dumps(chosen))
    assert cli("predict", model, path, "--out", tmp_path / "clean").status == 0
    raw, clean = (np.asarray(nib.load(tmp_path / name / "a.nii.gz").dataobj) for name in ("raw", "clean"))
    want = remove_all_but_largest_component_from_segmentation
    assert (clean == want(want(raw, [1, 2]), 2)).all() and (clean != raw).any()


def test_a_subclasss_own_transforms_are_refused_and_not_passed_over():
    class Own(VolgridTrainer):
        get_training_transforms = staticmethod(lambda *_, **__: None)

    with pytest.raises(volgrid.VolgridError, match="Own has its own get_training_transforms"):
        object.__new__(Own).initialize()


def test_what_could_run_code_and_a_cascade_are_refused(cli, tmp_path):
    path, plans = write_nifti(tmp_path / "in/a.nii.gz", scan()), plans_of()
    pickled = results(tmp_path / "pickled", plans, extra=pathlib.PurePath("x"))
    named = results(tmp_path / "named", plans)
    plans["configurations"]["only"]["architecture"]["arch_kwargs"]["norm_op"] = "builtins.print"
    (named / "plans.json").write_text(json.dumps(plans))
    for model, message in ((pickled, "could run code"), (named, "not an installed kind of torch module")):
        done = cli("predict", model, path, "--out", tmp_path / "out")
        assert done.status == 2 and message in done.err
    with pytest.raises(InputError, match="only is a cascade"):
        Plan.of(plans_of(previous_stage="3d_lowres"), "only", described())


@pytest.mark.parametrize("spacing", [(1, 1, 1), (1, 1)])
@pytest.mark.parametrize("labels", [HIPPOCAMPUS, REGIONS])
def test_a_batch_is_a_part_of_nnunets_copy_with_its_targets(spacing, labels, tmp_path):
    labels = labels | {"labels": labels["labels"] | {"ignore": 3}}
    plans = plans_of(spacing, (1, 0, 2), masked=True, patch_size=[32, 16, 32][-len(spacing) :])
    voxels, manager = scan(), PlansManager(plans)
    voxels[5:7, 9:12, 9:12] = 50
    mask = (np.digitize(voxels, [110, 130, 150]) * (voxels != 0)).astype(np.uint8)
    files = {
        "images": [write_nifti(tmp_path / "a_0000.nii.gz", voxels, np.eye(4))],
        "label": write_nifti(tmp_path / "a.nii", mask, np.eye(4)),
    }
    copy, seg, _ = DefaultPreprocessor(False).run_case_npy(
        voxels[None],
        mask[None].astype(np.int8),
        {"spacing": [1] * 3},
        manager,
        manager.get_configuration("only"),
        described(labels),
    )
    plan, scales = Plan.of(plans, "only", described(labels)), [[1] * len(spacing), [0.5] * len(spacing)]
    cohort, regions = RawCohort({"a": files}, plan, tmp_path / "own"), list(plan.recipe.labels.regions.values()) or None
    cases = Packed(cohort.cases(["a"]), PlannedCase)
    assert cohort.cases(["a"]) == list(cases) and len(cases[0].annotated) == 500
    batch = Batches(cases, Reader.of(cohort.store), plan.recipe, 6, 2, Augment(), None, scales, 0)[0]
    steps = nnUNetTrainer.get_validation_transforms(scales, regions=regions, ignore_label=3)
    padded = [np.pad(one[0], 32) for one in (copy, seg)]
    for at, image in enumerate(batch["data"].numpy().reshape(6, *plan.recipe.window)):
        peak, windows = np.unravel_index(image.argmax(), image.shape), []
        for place in np.argwhere(np.abs(padded[0] - image.max()) < 1e-4) - peak:
            windows.append([one[*map(slice, place, place + image.shape)] for one in padded])
        (want,) = [pair for pair in windows if np.allclose(pair[0], image, atol=1e-4)]
        image, seg_patch = (torch.from_numpy(one.reshape(1, *plan.recipe.size).copy()) for one in want)
        targets = steps(image=image, segmentation=seg_patch.short())["segmentation"]
        assert all(torch.equal(ours[at], theirs) for ours, theirs in zip(batch["target"], targets, strict=True))
        assert at < 4 or want[1][*np.array(plan.recipe.window) // 2] in (1, 2)
