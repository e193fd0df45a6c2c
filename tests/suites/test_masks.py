import json
import re

import nibabel as nib
import numpy as np
import pytest

import volgrid
from volgrid import Grid
from volgrid.errors import InputError
from volgrid.metrics import mask_scores
from volgrid.runs.run import CHECKSUM, summary_checksum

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
        ("case_4:2", "read", None),
    ]
    assert run.items["hd95"][:-1].to_list() == pytest.approx((1 - run.items["dice"][:-1]) * DIAGONAL)
    assert set(run.summary["counts"].values()) == {1} and len(run.summary["counts"]) == 7
    notes = " ".join(run.summary["notes"])
    assert all(
        name in notes for name in ("case_0", "case_1.nii.gz has 160 voxels", "3 in case_2", "case_3.nii", "stray")
    )


def test_a_case_on_another_grid_fails_alone_with_the_offset_unless_resampled(folders, cli, tmp_path):
    moved = AFFINE.copy()
    moved[1, 3] = -2.4
    save(folders[0] / "case_3.nii.gz", organs(3), moved)
    outcome = cli("score", folders[0], "--truth", folders[1], "--suite", "masks", "--out", tmp_path / "run")
    assert outcome.status == 1 and re.search(r"case_3\.nii\.gz.*2\.4 mm apart.*--resample", outcome.out)
    by_case = volgrid.open_run(tmp_path / "run").items.filter(value=1)
    assert by_case["dice"].to_list() == [1, 7 / 8, 6 / 8, 0] and by_case["status"][3] == "unreadable"
    with pytest.raises(InputError, match=r"No prediction could be used.*2\.4 mm apart"):
        scored(folders, subjects=["case_3"])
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


def mean(run, score="dice"):
    return run.summary["scores"][score]["mean"]


def test_finding_nothing_scores_nothing_and_a_false_alarm_costs(tmp_path):
    folders = tmp_path / "net", tmp_path / "truth"
    for case in range(10):
        save(folders[1] / f"{case}.nii", organs(labels=[1] * (case == 0)))
        save(folders[0] / f"{case}.nii", organs(labels=[]))
    run = scored(folders)
    assert (mean(run), run.summary["counts"]["labels_absent_from_both"]) == (0, 9)
    for case in (0, 1):
        save(folders[0] / f"{case}.nii", organs(labels=[1]))
    assert mean(scored(folders)) == 0.5
    assert mean(scored(folders, subjects=["0", "2"])) == 1


def test_runs_under_the_two_rules_for_absent_labels_are_not_compared(folders):
    runs = [scored(folders, name).path for name in "ab"]
    summary = json.loads((runs[0] / "summary.json").read_text())
    del summary["settings"]["absent_labels"]
    (runs[0] / "summary.json").write_text(json.dumps(summary | {CHECKSUM: summary_checksum(summary)}))
    assert mean(volgrid.open_run(runs[0])) == summary["scores"]["dice"]["mean"]
    with pytest.raises(InputError, match="both masks lack"):
        volgrid.compare(runs)


def test_regions_and_the_ignored_label_come_from_dataset_json_or_the_store(tmp_path, cli):
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/dataset.json").write_text(json.dumps({"labels": labels, "regions_class_order": [1, 2]}))
    save(tmp_path / "raw/labelsTr/a.nii", organs(labels=(1, 2, 3)))
    save(tmp_path / "raw/imagesTr/a_0000.nii", organs().astype("f4"))
    save(tmp_path / "net/a.nii", guess := 2 * (organs(labels=(1, 2, 3)) > 0).astype("u1"))
    want = [("core", 2 / 3), ("whole", 1)]
    assert sorted(scored((tmp_path / "net", tmp_path / "raw/labelsTr")).items.select("label", "dice").rows()) == want
    assert cli("ingest", tmp_path / "raw", "--store", tmp_path / "store").status == 0
    store = volgrid.open(tmp_path / "store")
    store.write("a/1/net", guess, like=store["a/1/label"], kind="mask")
    run = volgrid.score("net", tmp_path / "stored", truth="label", store=store.url, suite="masks")
    assert sorted(run.items.select("label", "dice").rows()) == want


def test_one_number_with_several_names_is_kept_apart_and_a_fold_can_be_named(tmp_path, cli):
    store, grid = volgrid.create(tmp_path / "store"), Grid(SHAPE, AFFINE[:, [2, 1, 0, 3]])
    for case, name in enumerate(["liver", "cyst", "node", "mass"]):
        for sequence in ("truth", "net")[: 1 + (case < 2)]:
            store.write(f"p{case}/1/{sequence}", organs(labels=[1]), grid=grid, names={1: name})
    arguments = (
        "score",
        "net",
        "--truth",
        "truth",
        "--store",
        store.url,
        "--suite",
        "masks",
        "--out",
        tmp_path / "run",
    )
    assert cli(*arguments).status == 0
    assert len((run := volgrid.open_run(tmp_path / "run")).summary["breakdowns"]["label"]) == 4 and mean(run) == 0.5
    assert cli(*arguments, "--subjects", "p0,p1").status == 0
    assert mean(volgrid.open_run(tmp_path / "run")) == 1


def test_a_registered_pair_has_one_score_by_both_routes(tmp_path, cli):
    shift = np.eye(4)
    shift[0, 3] = 8
    for name, affine in (("a", AFFINE), ("b", shift @ AFFINE)):
        save(tmp_path / f"raw/p/1/{name}.nii", organs() * 100.5 + np.arange(28), affine)
        save(tmp_path / f"raw/p/1/{name}_mask.nii", organs(), affine)
    (tmp_path / "b.tfm").write_text(
        "#Insight Transform File V1.0\nTransform: TranslationTransform_double_3_3\n"
        "Parameters: -8 0 0\nFixedParameters:\n"
    )
    volgrid.ingest.ingest(tmp_path / "raw", tmp_path / "store", reference="a", transforms={"p/1/b": tmp_path / "b.tfm"})
    store = volgrid.open(tmp_path / "store")
    run = volgrid.score("b_mask", tmp_path / "run", truth="a_mask", store=store.url, suite="masks", resample=True)
    assert mean(run) == mask_scores(store["p/1/a_mask"], store["p/1/b_mask"], resample=True)[1]["dice"] == 1


def test_lesions_are_scored_by_size(tmp_path):
    truth = organs(labels=[1])
    truth[8, 20, 20] = 1
    save(tmp_path / "truth/a.nii", truth)
    save(tmp_path / "net/a.nii", organs(labels=[1]))
    sizes = scored((tmp_path / "net", tmp_path / "truth")).summary["lesion_sizes"]
    assert [(one["lesions"], one["found"]) for one in sizes.values()] == [(1, 0), (1, 1), (0, None), (0, None)]


def test_maps_and_labels_in_one_folder_are_paired(tmp_path):
    for case in range(2):
        save(tmp_path / f"all/{case}_label.nii.gz", organs(labels=[1] * case))
        save(tmp_path / f"all/{case}_detection_map.nii.gz", organs(labels=[1]) * np.float32(0.2 + 0.5 * case))
    run = volgrid.score(tmp_path / "all", tmp_path / "run", truth=tmp_path / "all", suite="detection-maps")
    assert mean(run, "auroc") == 1


@pytest.mark.slow
def test_a_cluster_gives_the_same_items(folders):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert scored(folders, cluster=cluster.scheduler_address).items.equals(scored(folders, "local").items)
