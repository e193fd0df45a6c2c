import inspect
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from nibabel import orientations

import volgrid
from tests.ingest.files import assert_same_forms, head, write_nifti, write_series, write_two_forms
from volgrid.cli.commands.predict import predict as predict_command
from volgrid.cluster import place_on_host
from volgrid.data import PatchDataset, PredictionError, Recipe, predict, save_model
from volgrid.data.preparation import TrainingScans
from volgrid.ingest import ingest
from volgrid.ingest.plan import FoundScan
from volgrid.predict.matching import Matcher

pytestmark = pytest.mark.torch

AFFINE = np.diag([1.0, 1.5, 2, 1]) + 7 * np.eye(4, k=3)


def network():
    """It is not symmetric, so a mirrored input would show."""
    torch.manual_seed(0)
    return torch.nn.Conv3d(1, 3, 3, padding=1, bias=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    ingest(write_nifti(folder / "T1.nii.gz", head(), AFFINE), folder / "store", key="a/1/T1")
    patches = PatchDataset(folder / "store", ["T1"], 16)
    predict(network(), patches, "want")
    save_model(folder / "model", network(), patches.recipe)
    return folder


def voxels(path):
    return np.asarray(nib.as_closest_canonical(nib.load(path)).dataobj).T


def test_a_folder_of_files_in_any_orientation_gives_the_stores_mask(trained, cli, tmp_path):
    image, want = nib.load(trained / "T1.nii.gz"), volgrid.open(trained / "store")["a/1/want"][...]
    (tmp_path / "in").mkdir()
    for codes in ("RAS", "LPS", "SLA"):
        turn = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), orientations.axcodes2ornt(codes))
        image.as_reoriented(turn).to_filename(tmp_path / f"in/{codes}.nii.gz")
    done = cli("predict", trained / "model", tmp_path / "in", "--out", tmp_path / "out", "--probabilities")
    assert done.status == 0 and "3/3" in done.out and "3 written" in done.out
    for codes in ("RAS", "LPS", "SLA"):
        mask, source = (nib.load(tmp_path / f"{side}/{codes}.nii.gz") for side in ("out", "in"))
        assert mask.shape == source.shape and np.allclose(mask.affine, source.affine)
        assert np.mean(voxels(tmp_path / f"out/{codes}.nii.gz") == want) > 0.9999
        assert nib.load(tmp_path / f"out/probabilities/{codes}.nii.gz").shape == (*source.shape, 3)


def test_it_resumes_keeps_corrections_and_names_what_it_cannot_match(trained, cli, tmp_path):
    for name in ("a/T1", "a/T2", "b/T1", "c/T2", "d/T1"):
        write_nifti(tmp_path / f"in/{name}.nii.gz", head(), AFFINE)
    command = ("predict", trained / "model", tmp_path / "in", "--out", out := tmp_path / "out")
    done = cli(*command)
    assert done.status == 1 and "3 written, 1 failed" in done.out and "c: no scan is the model's T1" in done.err
    (out / "a.nii.gz").unlink()
    write_nifti(out / "b.nii.gz", corrected := np.ones_like(head()), AFFINE)
    done = cli(*command)
    assert "a: written" in done.out and "d: unchanged" in done.out and "b.nii.gz is not as volgrid" in done.err
    assert "d: written" in cli(*command, "--flip", "2").out and (voxels(out / "b.nii.gz") == corrected).all()
    assert "c: written" in cli(*command, "--sequence", "T1=*t2*").out
    assert "b: written" in cli(*command, "--force").out and not voxels(out / "b.nii.gz").all()
    shutil.rmtree(out / ".volgrid")
    write_nifti(out / "b.nii.gz", corrected, AFFINE)
    done = cli(*command, "--probabilities")
    assert "a: written" in done.out and "b.nii.gz is not as volgrid" in done.err
    assert (voxels(out / "b.nii.gz") == corrected).all() and not (out / "probabilities/b.nii.gz").exists()


def test_a_dicom_series_gives_a_seg_that_is_its_nifti_mask(trained, shared_data, cli, tmp_path):
    series = shared_data / "sarcoma/dicom/STS_002/MR_T1"
    for options in ([], ["--seg"]):
        assert cli("predict", trained / "model", series, "--out", tmp_path / "out", *options).status == 0
    assert not ingest([series / "image", tmp_path / "out/MR_T1.dcm"], tmp_path / "store").failed
    store = volgrid.open(tmp_path / "store")
    (key,) = store.select(kind="mask")
    np.testing.assert_array_equal(store[key][...], np.asarray(nib.load(tmp_path / "out/MR_T1.nii.gz").dataobj).T)


@pytest.mark.slow
def test_a_store_and_files_on_a_cluster(trained, cli, tmp_path):
    from distributed import LocalCluster

    store = volgrid.open(shutil.copytree(trained / "store", tmp_path / "store"))
    store.write("b/1/T2", head(), grid=store["a/1/T1"].grid, kind="image")
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp") as one:
        cluster = ("--cluster", one.scheduler_address, "--device", "cpu")
        done = cli("predict", trained / "model", "--store", store.url, "--name", "got", *cluster)
        assert cli("predict", trained / "model", trained / "T1.nii.gz", "--out", tmp_path, *cluster).status == 0
    assert done.status == 1 and "b/1/got: It lacks the model's T1" in done.err
    np.testing.assert_array_equal(store["a/1/got"][...], store["a/1/want"][...])
    np.testing.assert_array_equal(voxels(tmp_path / "T1.nii.gz"), store["a/1/want"][...])
    assert "a/1/got: unchanged" in cli("predict", trained / "model", "--store", store.url, "--name", "got").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give either"),
        (["--out", "o", "--store", "s"], "Give either"),
        (["--out", "o", "--device", "abacus"], "--device abacus"),
        (["--out", "o", "--sequence", "T2=*"], "no sequence 'T2'"),
        (["--out", "o", "--flip", "x"], "--flip lists"),
        (["--out", "mask.nii.gz"], "is named as a file"),
        (["absent.nii", "--out", "o"], "absent.nii: no such file"),
    ],
)
def test_mistakes_are_named(trained, cli, options, message):
    done = cli("predict", trained / "model", trained / "T1.nii.gz", *options)
    assert done.status == 2 and message in done.err


@pytest.mark.parametrize(
    ("sequences", "files", "cases"),
    [
        ("T1", "T1 T1ce T2 FLAIR", {"in": "T1"}),
        ("T1", "a b", {"a": "a", "b": "b"}),
        ("T1", "a_T1 a_T2 b_t1w c_T2", {"a": "a_T1", "b": "b_t1w", "c_T2": None}),
        ("CT", "CT_001 CT_002", {"CT_001": "CT_001", "CT_002": "CT_002"}),
        ("CT", "a_0000 b_0000", {"a": "a_0000", "b": "b_0000"}),
        ("CT", "case_0000 case_0001", {"case": "case_0000", "case_0001": "case_0001"}),
        ("T1 T2", "p1_0000 p1_0001 p10_0000", {"p1": "p1_0000 p1_0001", "p10": None}),
        ("T1 T2", "a_T1 b_T2", {"a": None, "b": None}),
        ("T1 T1_post", "a_T1 a_T1_post", {"a": "a_T1 a_T1_post"}),
        ("PET MR", "PET_image MR_T1_image CT_image", {"in": "PET_image MR_T1_image"}),
        ("T1 T2", "first second", {"in": None}),
    ],
)
def test_a_folder_of_files_is_divided_into_cases(sequences, files, cases, tmp_path):
    (root := tmp_path / "in").mkdir()
    found = [FoundScan(f"in/1/{name}", "nifti", (root / f"{name}.nii",), "folders") for name in files.split()]
    for scan in found:
        scan.paths[0].touch()
    names = sequences.split()
    matched = Matcher(Recipe(names, seen=TrainingScans([1] * len(names), [None] * len(names))), root, {}).cases(found)
    assert {one.name: " ".join(Path(scan.key).name for scan in one.scans) or None for one in matched} == cases


def test_python_and_the_command_have_the_same_options():
    python, command = (set(inspect.signature(function).parameters) for function in (predict, predict_command))
    # These speak of objects, or of what a saved model knows already.
    only_python = {"patches", "recipe", "outputs", "labels", "sentences", "thresholds", "progress", "on_outcome"}
    assert python - command == only_python
    assert command - python == {"inputs", "store", "average_with", "largest_of"}


@pytest.mark.parametrize(
    "layout", ["{}.nii.gz", "{}_0000.nii.gz", "{}_T1.nii.gz", "{}/T1.nii.gz", "imagesTs/{}.nii.gz"]
)
def test_a_case_keeps_its_name_and_so_is_scored(trained, cli, layout, tmp_path):
    names, want = ["Case 0", "Müller", "北京"], volgrid.open(trained / "store")["a/1/want"][...]
    for name in names:
        write_nifti(tmp_path / "in" / layout.format(name), head(), AFFINE)
        write_nifti(tmp_path / f"truth/{name}.nii.gz", want, AFFINE)
    assert cli("predict", trained / "model", tmp_path / "in", "--out", tmp_path / "out").status == 0
    run = volgrid.score(tmp_path / "out", tmp_path / "run", truth=tmp_path / "truth", suite="masks")
    assert sorted(set(run.items["case"])) == names and set(run.items["dice"]) == {1}


@pytest.mark.parametrize("through", ["files", "store"])
def test_a_mask_has_its_inputs_forms_and_shape(trained, cli, through, tmp_path):
    write_two_forms(tmp_path / "in/forms.nii.gz", head())
    for name, voxels in (("flat", head()[20].T), ("fourth", head().T[..., None])):
        nib.Nifti1Image(voxels, AFFINE).to_filename(tmp_path / f"in/{name}.nii.gz")
    source = [tmp_path / "in"]
    if through == "store":
        assert cli("predict", trained / "model", *source, "--store", tmp_path / "store").status == 0
        source = ["--store", tmp_path / "store"]
    assert cli("predict", trained / "model", *source, "--out", tmp_path / "out").status == 0
    for name in ("forms", "flat", "fourth"):
        assert_same_forms(tmp_path / f"out/{name}.nii.gz", tmp_path / f"in/{name}.nii.gz")


@pytest.mark.parametrize("sink", ["--out", "--store"])
def test_a_broken_link_and_a_damaged_file_fail_alone(trained, cli, sink, tmp_path):
    for name in "ace":
        write_nifti(tmp_path / f"in/{name}.nii.gz", head(), AFFINE)
    (tmp_path / "in/b.nii.gz").symlink_to("gone.nii.gz")
    (tmp_path / "in/d.nii.gz").write_bytes((tmp_path / "in/a.nii.gz").read_bytes()[:999])
    done = cli("predict", trained / "model", tmp_path / "in", sink, tmp_path / "out")
    assert done.status == 1 and "3 written, 2 failed" in done.out
    assert "failed: b: " in done.err and "in/b.nii.gz" in done.err and "failed: d: " in done.err
    with pytest.raises(PredictionError) as raised:
        predict(trained / "model", tmp_path / "in", out=tmp_path / "out")
    assert set(raised.value.failures) == {"b", "d"}
    one_by_one = sorted((tmp_path / "in").iterdir())
    assert "3 written, 2 failed" in cli("predict", trained / "model", *one_by_one, sink, tmp_path / "listed").out


def test_files_go_into_a_store_under_the_keys_that_ingest_gives_them(trained, cli, tmp_path):
    for name in ("p1/v1/T1", "p1/v1/T2", "p1/v2/T1"):
        write_nifti(tmp_path / f"in/{name}.nii.gz", head(), AFFINE)
    write_series(tmp_path / "in/dicom", head(), Modality="MR")
    command = ("predict", trained / "model", tmp_path / "in", "--store", tmp_path / "store")
    assert "3 written" in cli(*command).out and "3 unchanged" in cli(*command).out
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert (report.added, len(report.unchanged)) == (["p1/v1/T2"], 3)
    assert len(volgrid.open(tmp_path / "store").select(sequence="prediction")) == 3


def test_a_stores_sessions_are_chosen_and_their_sequences_named(trained, cli, tmp_path):
    store, grid = volgrid.create(tmp_path / "store"), volgrid.open(trained / "store")["a/1/T1"].grid
    for key, site in (("a/1/mprage", "A"), ("a/2/mprage_2", "A"), ("b/1/mprage", "B")):
        store.write(key, head(), grid=grid, kind="image", meta={"site": site})
    options = ("--store", store.url, "--sequence", "T1=MPRAGE*", "--where", "site=A", "--out", tmp_path / "out")
    assert "2/2" in cli("predict", trained / "model", *options).out
    for name in ("a", "a_2"):
        assert (voxels(tmp_path / f"out/{name}.nii.gz") == volgrid.open(trained / "store")["a/1/want"][...]).all()
    shares = [cli("predict", trained / "model", *options, "--rank", rank, "--ranks", 2).out for rank in (0, 1)]
    assert "1/1 a: unchanged" in shares[0] and "1/1 a_2: unchanged" in shares[1]


def test_probabilities_do_not_outlast_their_mask(trained, cli, tmp_path):
    command = ("predict", trained / "model", trained / "T1.nii.gz", "--out", tmp_path)
    assert cli(*command, "--probabilities").status == 0 and (tmp_path / "probabilities/T1.nii.gz").exists()
    (truth := tmp_path / ".truth").mkdir()
    shutil.copy(tmp_path / "T1.nii.gz", truth)
    counts = volgrid.score(tmp_path, tmp_path / ".run", truth=truth, suite="masks").summary["counts"]
    assert not counts.get("predictions_without_a_reference")
    assert cli(*command, "--flip", "2").status == 0 and not (tmp_path / "probabilities/T1.nii.gz").exists()


def test_a_file_with_a_fourth_axis_is_normalised_as_in_training(tmp_path):
    volumes = np.stack([head(), 50 * head(1) + 9]).astype(np.float32)
    store = volgrid.create(tmp_path / "store")
    store.write("a/1/MR", volumes, grid=volgrid.Grid(head().shape, AFFINE[:, [2, 1, 0, 3]]), fourth_axis="channel")
    image = nib.Nifti1Image(volumes.T, AFFINE)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2.5  # which alone would make it a series in time
    image.to_filename(tmp_path / "b.nii")
    assert ingest(tmp_path / "b.nii", store.url, key="b/1/MR").added and store["b/1/MR"].fourth_axis == "time"
    torch.manual_seed(0)
    model, recipe = torch.nn.Conv3d(2, 3, 1), PatchDataset(store, ["MR"], 32, subjects=["a"]).recipe
    predict(model, store.url, recipe=recipe)
    (path,) = predict(model, tmp_path / "b.nii", out=tmp_path / "out", recipe=recipe)
    for got in (voxels(path), store["b/1/prediction"][...]):
        np.testing.assert_array_equal(got, store["a/1/prediction"][...])


@pytest.mark.slow
def test_workers_on_one_machine_know_their_places():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    with LocalCluster(n_workers=3, **options) as cluster, Client(cluster) as client:
        places = [client.submit(place_on_host, workers=[worker], pure=False) for worker in client.nthreads()]
        assert sorted(client.gather(places)) == [0, 1, 2]


def test_a_mask_is_not_replaced_by_that_of_another_patient_of_the_same_name(trained, cli, tmp_path):
    for seed, patient in enumerate(("one", "two")):
        write_nifti(tmp_path / f"{patient}/T1.nii.gz", head(seed), AFFINE)

    def run(patient, *options):
        return cli("predict", trained / "model", tmp_path / f"{patient}/T1.nii.gz", "--out", tmp_path / "out", *options)

    assert run("one").status == 0
    first = (tmp_path / "out/T1.nii.gz").read_bytes()
    assert "from another place" in run("two").err and (tmp_path / "out/T1.nii.gz").read_bytes() == first
    write_nifti(tmp_path / "one/T1.nii.gz", head(2), AFFINE)
    assert "1 written" in run("one").out
    (tmp_path / "one").rename(tmp_path / "moved")
    assert "1 written" in run("moved", "--flip", "2").out


def test_sessions_that_would_share_a_file_are_refused_on_every_rank(trained, cli, tmp_path):
    store = volgrid.create(tmp_path / "store")
    for key in ("a/b/T1", "a_b/1/T1"):
        store.write(key, head(), grid=volgrid.open(trained / "store")["a/1/T1"].grid, kind="image")
    for rank in (0, 1):
        done = cli("predict", trained / "model", "--store", store.url, "--out", tmp_path, "--rank", rank, "--ranks", 2)
        assert done.status == 2 and "would be written to" in done.err


def test_a_corrected_weight_gives_a_new_mask_in_suv(shared_data, tmp_path):
    series = shutil.copytree(shared_data / "pet-suv/DRO_0_0/PT", tmp_path / "in", copy_function=shutil.copyfile)
    counts = []
    for weight in (7, 70):
        for path in series.iterdir():
            (header := pydicom.dcmread(path)).PatientWeight = weight
            header.save_as(path)
        assert not ingest(series, tmp_path / "store", key="a/1/PET").failed
        patches = PatchDataset(tmp_path / "store", ["PET"], 64, normalise=None, suv=["PET"])
        (key,) = predict(torch.nn.Threshold(2.5, -1), patches, resume=True, outputs="logits")
        counts.append(np.count_nonzero(patches.store[key][...]))
    assert counts[0] < counts[1] == np.count_nonzero((scan := patches.store["a/1/PET"])[...] * scan.suv > 2.5)


def test_two_series_in_their_own_folders_give_the_stores_mask(shared_data, cli, tmp_path):
    series = {name: shared_data / f"sarcoma/dicom/STS_002/{name}/image" for name in ("MR_T1", "PET")}
    for name, folder in series.items():
        ingest(folder, tmp_path / "store", key=f"a/1/{name}")
    torch.manual_seed(0)
    patches, model = PatchDataset(tmp_path / "store", list(series), 48, spacing=5), torch.nn.Conv3d(2, 3, 1)
    (key,) = predict(model, patches)
    (path,) = predict(model, series["PET"].parents[1], out=tmp_path / "out", recipe=patches.recipe)
    assert path.name == "STS_002.nii.gz" and len(np.unique(patches.store[key])) > 1
    np.testing.assert_array_equal(np.asarray(nib.load(path).dataobj).T, patches.store[key][...])


def test_subjects_are_names_patterns_or_a_file_and_are_refused_with_files(trained, cli, tmp_path):
    for subject in ("a1", "a2", "b", "c", "d", "e"):
        ingest(trained / "T1.nii.gz", tmp_path / "store", key=f"{subject}/1/T1")
    (tmp_path / "some.txt").write_text("d\n")
    chosen = ("--subjects", "a*,c", "--subjects", tmp_path / "some.txt")
    assert cli("predict", trained / "model", "--store", tmp_path / "store", *chosen).status == 0
    predicted = volgrid.open(tmp_path / "store").select(sequence="prediction")
    assert [key.partition("/")[0] for key in predicted] == ["a1", "a2", "c", "d"]
    for choice in (("--subjects", "a"), ("--where", "site=A")):
        for place in ("--out", "--store"):
            outcome = cli("predict", trained / "model", trained / "T1.nii.gz", place, tmp_path / "new", *choice)
            assert outcome.status == 2 and "Of files, give those that you want" in outcome.err
