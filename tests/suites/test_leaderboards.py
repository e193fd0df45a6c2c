import json

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import volgrid
from tests.metrics import peers
from tests.suites.test_masks import AFFINE, mean, save
from volgrid.data import FindingDataset

pytestmark = pytest.mark.torch

SPACING, SHAPE = (2, 0.8, 0.8), (24, 60, 64)
SENTENCES = ["Nodules in the lung.", "A mass."]


def tumours(seed):
    """Three balls apart, each with label 1 around 2 around 3."""
    rng, mask, places = np.random.default_rng(seed), np.zeros(SHAPE, np.uint8), np.indices(SHAPE).T * SPACING
    for centre in rng.uniform(-3, 3, (3, 3)) + np.array([[12, 12, 12], [34, 34, 14], [14, 30, 38]]):
        away = np.linalg.norm(places - centre, axis=-1).T / rng.uniform(6, 8)
        mask = np.maximum(mask, 3 - np.digitize(away, [0.55, 0.75, 1])).astype(np.uint8)
    return mask


def fair(mask):
    return np.roll(mask, 1, axis=2)


def one_voxel_each(mask):
    found, (parts, count) = np.zeros_like(mask), ndimage.label(mask)
    for centre in np.rint(ndimage.center_of_mass(mask, parts, range(1, count + 1))).astype(int):
        found[*centre] = mask[*centre]
    return found


USELESS = {
    "empty": np.zeros_like,
    "full": lambda mask: np.full_like(mask, 3),
    "noise": lambda mask: np.random.default_rng(0).integers(0, 4, mask.shape, np.uint8),
    "one voxel": one_voxel_each,
    "another patient": lambda mask: tumours(99),
}


def as_findings(mask):
    """Three instances for the first sentence, and the cores for the second."""
    return np.stack([ndimage.label(mask == 1)[0].clip(0, 255), mask == 3], axis=-1).astype(np.uint8)


def write_rex(folder, masks):
    entries = []
    for case, mask in enumerate(masks):
        save(folder / f"segmentations/c{case}.nii.gz", as_findings(mask), np.eye(4))
        save(folder / f"volumes/valid/c{case}.nii.gz", mask.astype("i2") * 300 - 1000)
        entries.append({"seg_path": f"segmentations/c{case}.nii.gz", "findings": dict(enumerate(SENTENCES))})
    (folder / "dataset.json").write_text(json.dumps({"test": entries}))


FORMS = {"rexgroundingct": as_findings, "detection-maps": lambda mask: (mask > 0) * np.float32(0.9)}


@pytest.mark.parametrize("suite", ["masks", "brats-gli", "brats-men", "brats-met", "kits23", *FORMS])
def test_no_headline_puts_a_useless_prediction_above_a_fair_one(suite, tmp_path):
    masks, rex, runs = [tumours(0), tumours(1), np.zeros(SHAPE, np.uint8)], suite == "rexgroundingct", {}
    if rex:
        write_rex(tmp_path / "truth", masks := masks[:2])
    for name, predict in (USELESS | {"fair": fair, "truth": np.copy}).items():
        for case, mask in enumerate(masks if name != "truth" or not rex else []):
            form = np.copy if name == "truth" else FORMS.get(suite, np.copy)
            save(tmp_path / name / f"c{case}.nii.gz", form(predict(mask)))
    for name in (*USELESS, "fair"):
        runs[name] = volgrid.score(tmp_path / name, tmp_path / "runs" / name, truth=tmp_path / "truth", suite=suite)
    best = runs.pop("fair")
    for score in best.summary["headline"]:
        sign = -1 if "hd95" in score else 1
        assert all(sign * mean(run, score) <= sign * mean(best, score) for run in runs.values()), score
    first = best.summary["headline"][0]
    assert all(mean(run, first) < 0.75 * mean(best, first) for run in runs.values())


def test_brats_and_kits_read_their_own_folders(tmp_path):
    truth = tumours(0)
    predicted = fair(truth) * (np.arange(60) < 30)[:, None].astype("u1")
    predicted[20:23, 5:9, 50:55] = 2
    for case, (wanted, given) in {"a": (truth, predicted), "b": (truth.clip(0, 1), truth.clip(0, 1))}.items():
        save(tmp_path / f"brats/{case}/{case}-seg.nii.gz", wanted)
        save(tmp_path / f"brats/{case}/{case}-t1c.nii.gz", wanted * 9.5)
        save(tmp_path / f"kits/{case}/segmentation.nii.gz", wanted)
        save(tmp_path / f"kits/{case}/imaging.nii.gz", wanted * 9.5)
        save(tmp_path / f"net/{case}.nii.gz", given)
    spacing = np.diag(AFFINE.astype("f4"))[2::-1].astype(float)
    brats = volgrid.score(tmp_path / "net", tmp_path / "one", truth=tmp_path / "brats", suite="brats-gli").items
    for row, values in zip(brats.filter(case="a").rows(named=True), ([1, 2, 3], [1, 3], [3]), strict=True):
        want = peers.brats_lesions(np.isin(truth, values), np.isin(predicted, values), spacing, 3, 50)
        assert {name: row[name] for name in want} == pytest.approx(want, abs=1e-6)
    assert brats.filter(item_id="b:enhancing").select("lesion_dice", "lesion_hd95", "dice", "hd95").row(0) == (
        1,
        0,
        1,
        0,
    )
    kits = volgrid.score(tmp_path / "net", tmp_path / "two", truth=tmp_path / "kits", suite="kits23").items
    for row, values, mm in zip(kits.rows(named=True), ([1, 2, 3], [2, 3], [2]), (1.0331, 1.1329, 1.1498), strict=False):
        pair = np.isin(truth, values), np.isin(predicted, values)
        assert (row["dice"], row["nsd"]) == pytest.approx(
            (peers.dice(*pair), peers.area_scores(*pair, spacing, mm)["nsd"])
        )
    assert kits.filter(item_id="b:tumour").select("dice", "nsd").row(0) == (1, 1)


def test_a_missing_case_raises_only_the_published_score_of_sentences(tmp_path):
    write_rex(tmp_path / "rex", [tumours(0), tumours(1)])
    save(tmp_path / "net/c0.nii.gz", as_findings(tumours(0)))
    for protocol, want in (("published", 1), ("corrected", 0.5)):
        run = volgrid.score(
            tmp_path / "net", tmp_path / protocol, truth=tmp_path / "rex", suite="rexgroundingct", protocol=protocol
        )
        assert [mean(run), mean(run, "hit"), run.summary["pooled"]["dice_by_case"]] == pytest.approx([want] * 3)
        assert "c1" in " ".join(run.summary["notes"])
    nib.save(nib.Nifti1Image(np.moveaxis(as_findings(tumours(1)).T, 0, -1), np.eye(4)), tmp_path / "net/c1.nii.gz")
    run = volgrid.score(tmp_path / "net", tmp_path / "last", truth=tmp_path / "rex", suite="rexgroundingct")
    assert mean(run) == pytest.approx(0.5) and "finding first" in " ".join(run.summary["notes"])


def test_findings_score_alike_from_files_and_from_a_store(tmp_path, cli):
    write_rex(tmp_path / "rex", masks := [tumours(0), tumours(1)])
    assert cli("ingest", tmp_path / "rex", "--store", tmp_path / "store").status == 0
    store = volgrid.open(tmp_path / "store")
    assert {one.sentence for one in store["c0/1/CT"].findings} == set(SENTENCES)
    assert store["c0/1/finding"].grid.matches(store["c0/1/CT"].grid)
    assert FindingDataset(store, ["CT"], 16).sentences("c0/1") == SENTENCES
    for case, mask in enumerate(masks):
        save(tmp_path / f"net/c{case}.nii.gz", given := as_findings(fair(mask)))
        for at, sentence in enumerate(SENTENCES):
            options = {"like": store[f"c{case}/1/CT"], "maker": "prediction", "sentences": {1: sentence}}
            store.write(f"c{case}/1/net_{at + 1}", given[..., at] > 0, **options)
    files = volgrid.score(tmp_path / "net", tmp_path / "files", truth=tmp_path / "rex", suite="rexgroundingct")
    assert cli("score", "net", "--store", store.url, "--suite", "findings", "--out", tmp_path / "run").status == 0
    stored, columns = volgrid.open_run(tmp_path / "run"), ("sentence", "dice", "lesions", "lesions_found")
    assert stored.items.select(columns).equals(files.items.select(columns)) and 0.5 < mean(stored) < 1
    assert stored.summary["pooled"] == files.summary["pooled"]
    assert cli("report", tmp_path / "run", "--out", tmp_path / "report.html").status == 0
