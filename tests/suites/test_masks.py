import json

import nibabel as nib
import numpy as np
import pytest

import volgrid
from volgrid import Grid
from volgrid.errors import InputError
from volgrid.metrics import mask_scores

AFFINE, SHAPE = np.diag([0.8, 0.8, 2.0, 1.0]), (10, 24, 28)
DIAGONAL = np.linalg.norm(np.multiply(SHAPE, (2, 0.8, 0.8)))


def organs(shift=0, labels=(1, 2)):
    mask = np.zeros(SHAPE, np.uint8)
    for label in labels:
        mask[2:6, 4 + shift : 12 + shift, 6 * label : 6 * label + 5] = label
    return mask


def save(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels.T, affine), path)


@pytest.fixture
def folders(tmp_path):
    for case in range(4):
        save(tmp_path / f"labelsTs/case_{case}.nii.gz", organs())
        save(tmp_path / f"net/case_{case}.nii.gz", organs(case))
    return tmp_path / "net", tmp_path / "labelsTs"


def scored(folders, name="run", **options):
    return volgrid.score(folders[0], folders[0].parent / name, truth=folders[1], suite="masks", **options)


def test_two_folders_give_each_labels_scores(folders, cli, tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "spleen": 2}}))
    (folders[0] / "plans.json").write_text("{}")
    arguments = ("--truth", folders[1], "--suite", "masks", "--tolerance-mm", 1.6, "--out", tmp_path / "run")
    outcome = cli("score", folders[0], *arguments)
    assert outcome.status == 0 and "liver" in outcome.out and "HD95 mm" in outcome.out
    run = volgrid.open_run(tmp_path / "run")
    for row in run.items.iter_rows(named=True):
        pair = organs(), organs(int(row["case"][-1]))
        wanted = mask_scores(*pair, spacing=(2, 0.8, 0.8), tolerance_mm=1.6, lesions=True)[row["value"]]
        assert {name: row[name] for name in wanted} == pytest.approx(wanted)
    dice = run.summary["scores"]["dice"]
    assert dice["low"] < dice["mean"] == pytest.approx(np.mean([8, 7, 6, 5]) / 8) and dice["count"] == 8
    assert list(run.summary["breakdowns"]["label"]) == ["liver", "spleen"]


def test_every_failure_is_named_and_the_rest_are_scored(folders):
    predicted, truth = folders
    (predicted / "case_0.nii.gz").unlink()
    save(truth / "case_0.nii.gz", organs(labels=[1]))
    save(predicted / "case_1.nii.gz", np.where(organs() == 1, np.nan, organs()).astype("f4"))
    save(predicted / "case_2.nii.gz", organs(labels=[1, 3]))
    (truth / "case_3.nii.gz").write_bytes(b"cut")
    for folder in folders:
        save(folder / "case_4.nii.gz", organs(labels=[1]))
    save(predicted / "stray.nii.gz", organs())
    run = scored(folders)
    assert run.items.select("item_id", "status", "dice").rows() == [
        ("case_0:1", "no_answer", 0),
        ("case_0:2", "no_answer", 0),
        ("case_1:1", "unreadable", 0),
        ("case_1:2", "unreadable", 0),
        ("case_2:1", "read", 1),
        ("case_2:2", "read", 0),
        ("case_4:1", "read", 1),
        ("case_4:2", "read", 1),
    ]
    assert run.items["hd95"].to_list() == pytest.approx((1 - run.items["dice"]) * DIAGONAL)
    assert set(run.summary["counts"].values()) == {1} and len(run.summary["counts"]) == 7
    notes = " ".join(run.summary["notes"])
    assert all(
        name in notes for name in ("case_0", "case_1.nii.gz has 160 voxels", "3 in case_2", "case_3.nii", "stray")
    )


def test_another_grid_is_refused_with_the_offset_unless_resampled(folders):
    moved = AFFINE.copy()
    moved[1, 3] = -2.4
    save(folders[0] / "case_3.nii.gz", organs(3), moved)
    with pytest.raises(InputError, match=r"case_3\.nii\.gz.*2\.4 mm apart.*--resample"):
        scored(folders)
    assert scored(folders, resample=True).items.filter(case="case_3")["dice"].to_list() == [1, 1]


def test_names_may_differ_in_form_and_ending(tmp_path):
    save(tmp_path / "truth/007_seg.nii", organs())
    save(tmp_path / "net/7.nii.gz", organs())
    folders = tmp_path / "net", tmp_path / "truth"
    assert scored(folders).summary["scores"]["dice"]["mean"] == 1
    assert scored((tmp_path / "net/7.nii.gz", tmp_path / "truth/007_seg.nii")).summary["items"] == 2
    save(tmp_path / "net/7_pred.nii", organs())
    with pytest.raises(InputError, match="are both the case '7'"):
        scored(folders)
    with pytest.raises(InputError, match="--suite masks"):
        volgrid.score(folders[0], tmp_path / "run", truth=folders[1])


def test_two_sequences_of_a_store_are_an_ordinary_run(tmp_path, cli):
    store, grid = volgrid.create(tmp_path / "store"), Grid(SHAPE, AFFINE[:, [2, 1, 0, 3]])
    names = {1: "liver", 2: "spleen"}
    for case in range(8):
        meta = {"site": "AB"[case % 2], "split": "test" if case else "train"}
        store.write(f"p{case}/1/organs", organs(), grid=grid, names=names, meta=meta)
        for name, shift in (("near", case % 2), ("far", 4)) if case else ():
            store.write(f"p{case}/1/{name}", organs(shift), grid=grid, names=names)
    for name in ("near", "far"):
        arguments = ("--truth", "organs", "--store", store.url, "--by", "site", "--where", "split=test")
        assert cli("score", name, "--suite", "masks", *arguments, "--out", tmp_path / name).status == 0
    sites = volgrid.open_run(tmp_path / "near").summary["breakdowns"]["site"]
    assert [(one["dice"]["mean"], one["dice"]["count"]) for one in sites.values()] == [(1, 6), (7 / 8, 8)]
    compared = volgrid.compare([tmp_path / "far", tmp_path / "near"], ["hd95"])
    assert compared.leaderboard["run"].to_list() == ["near", "far"] and compared.differences["high"][0] < 0
    assert cli("report", tmp_path / "near", tmp_path / "far", "--out", tmp_path / "report.html").status == 0
    assert "spleen" in (tmp_path / "report.html").read_text()

    store.write("p1/1/near", organs(), grid=grid, names={1: "spleen", 2: "liver"})
    with pytest.raises(InputError, match="numbers 'spleen' 1"):
        volgrid.score("near", tmp_path / "x", truth="organs", store=store.url, suite="masks")
    with pytest.raises(InputError, match=r"no sequence 'nope'.*far, near, organs"):
        volgrid.score("nope", tmp_path / "x", truth="organs", store=store.url, suite="masks")


def test_a_cluster_gives_the_same_items(folders):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert scored(folders, cluster=cluster.scheduler_address).items.equals(scored(folders, "local").items)
