import nibabel as nib
import numpy as np
import polars as pl
import pytest

import volgrid
from volgrid import Grid
from volgrid.errors import InputError
from volgrid.metrics.detection import COLUMNS, FROC_RATES, PooledDetections


def means(run):
    return {name: one["mean"] for name, one in run.summary["scores"].items()}


def test_luna16_gives_the_published_row(shared_data, cli, tmp_path):
    data = shared_data / "luna16"
    outcome = cli("score", data / "detections.csv.gz", "--truth", data, "--out", tmp_path / "run")
    assert outcome.status == 0 and "pooled over 888 items" in outcome.out
    run = volgrid.open_run(tmp_path / "run")
    published = [0.8420, 0.6922, 0.7690, 0.8238, 0.8651, 0.8929, 0.9174, 0.9334]
    assert list(means(run).values()) == pytest.approx(published, abs=5e-5)
    assert (run.summary["counts"]["findings_found"], run.summary["counts"]["findings"]) == (1136, 1186)
    assert 0.79 < run.summary["scores"]["cpm"]["low"] < 0.842 < run.summary["scores"]["cpm"]["high"] < 0.89
    assert cli("report", run.path, "--out", tmp_path / "report.html").status == 0


@pytest.fixture
def luna(tmp_path):
    head = "seriesuid,coordX,coordY,coordZ,"
    (tmp_path / "annotations.csv").write_text(f"{head}diameter_mm\na,0,0,0,10\na,50,0,0,10\nunlisted,0,0,0,5\nb\n")
    (tmp_path / "annotations_excluded.csv").write_text(f"{head}diameter_mm\na,0,4,0,-1\n")
    (tmp_path / "seriesuids.csv").write_text("a\r\nhealthy\r\n\r\n")

    def score(*marks):
        (tmp_path / "marks.csv").write_text(f"{head}probability\n" + "\n".join(marks))
        return volgrid.score(tmp_path / "marks.csv", tmp_path / "run", truth=tmp_path, suite="luna16")

    return score


def test_luna16s_rules(luna):
    run = luna(
        "a,0,3,0,.5", "a,1,0,0,.8", "a,0,8.9,0,.9", "a,55,0,0,.7", "healthy,0,0,0,.6", "b,0,0,0,1", "a,50,0,0,NaN"
    )
    assert run.items.select("item_id", "findings", "hit_scores", "false_scores").rows() == [
        ("a", 2, [0.8], [0.7]),
        ("healthy", 0, [], [0.6]),
    ]
    notes = " ".join(run.summary["notes"])
    assert "marks.csv, line 8" in notes and "(1): b" in notes and "1 nodules" in notes
    crowd = [f"a,{100 + at},0,0,{0.9 - at / 1000}" for at in range(100)]
    assert luna(*crowd[1:], "a,0,0,0,.1").items["found"][0] == 0.5
    assert luna(*crowd, "a,0,0,0,.1").items["found"][0] == 0
    assert set(means(luna()).values()) == {0}
    with pytest.raises(InputError, match="no scan in common"):
        luna("b,0,0,0,1")


def plain_cpm(truth, marks, within):
    hits, false = [], []
    for scan in set(truth["item_id"]):
        ours, theirs = (table.filter(item_id=scan).drop_nulls("x") for table in (truth, marks))
        near = (
            np.linalg.norm(ours["x", "y", "z"].to_numpy()[:, None] - theirs["x", "y", "z"].to_numpy(), axis=2) < within
        )
        scores = theirs["score"].to_numpy()
        hits += [scores[row].max() for row in near if row.any()]
        false += list(scores[~near.any(axis=0)])
    levels = [np.inf, *sorted({*hits, *false}, reverse=True)]
    rate = [sum(one >= level for one in false) / truth["item_id"].n_unique() for level in levels]
    return np.interp(
        FROC_RATES, rate, [sum(one >= level for one in hits) / truth["x"].count() for level in levels]
    ).mean()


def test_centres_agree_with_plain_loops_overall_by_group_and_compared(tmp_path):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        truth, marks, others = (
            pl.DataFrame(rng.integers(0, 9, (count, 3)), ["x", "y", "z"], orient="row").with_columns(
                item_id=rng.choice(list("abcdefg"), count), score=rng.integers(1, 12, count) / 12
            )
            for count in (30, 90, 40)
        )
        truth = pl.concat([truth.drop("score"), pl.DataFrame({"item_id": [*"abcdefgh"]})], how="diagonal")
        truth = truth.with_columns(site=pl.col("item_id") < "d")
        runs = []
        truth.write_csv(tmp_path / "truth.csv")
        for name, table in (("marks", marks), ("others", others)):
            table.write_csv(path := tmp_path / f"{name}.csv")
            runs.append(volgrid.score(path, tmp_path / name, truth=tmp_path / "truth.csv", within=3, by=["site"]))
        assert means(runs[0])["cpm"] == pytest.approx(plain_cpm(truth, marks, 3)), seed
        site = runs[0].summary["breakdowns"]["site"]["true"]["cpm"]
        assert (site["mean"], site["count"]) == (pytest.approx(plain_cpm(truth.filter("site"), marks, 3)), 3)
        row = volgrid.compare(runs, ["cpm"]).differences.row(0, named=True)
        assert row["low"] < row["difference"] < row["high"]
        assert row["difference"] == pytest.approx(abs(plain_cpm(truth, marks, 3) - plain_cpm(truth, others, 3)))


def test_boxes_in_voxels_are_matched_in_millimetres(tmp_path):
    store = volgrid.create(tmp_path / "store")
    store.write("p/1/CT", np.zeros((9, 9, 9), "i2"), grid=Grid.unoriented((9, 9, 9), (5, 1, 1)))
    head = "item_id,x1,y1,z1,x2,y2,z2,label\n"
    (tmp_path / "truth.csv").write_text(f"{head}p/1/CT,2,2,2,4,4,4,cyst\n")

    def found(row, **options):
        (tmp_path / "marks.csv").write_text(f"{head}p/1/CT,{row}\n")
        run = volgrid.score(tmp_path / "marks.csv", tmp_path / "run", truth=tmp_path / "truth.csv", within=4, **options)
        return run.items["found"][0]

    assert found("2,2,3,4,4,5,cyst") == found("5,2,2,7,4,4,mass", store=store.url) == 1
    assert found("2,2,3,4,4,5,cyst", store=store.url) == found("2,2,2,4,4,4,mass", by_label=True) == 0
    with pytest.raises(InputError, match="--within D"):
        volgrid.score(tmp_path / "marks.csv", tmp_path / "run", truth=tmp_path / "truth.csv", suite="centres")


def cohort(seed, cases=8):
    """Blocks on a lattice, so that candidates miss, graze, split and tie."""
    from scipy import ndimage

    rng = np.random.default_rng(seed)
    for case in range(cases):
        truth, marked = (np.kron(rng.random((2, 5, 5)) < 0.13, np.ones((2, 3, 3))) > 0 for _ in range(2))
        truth &= case % 3 > 0
        parts, count = ndimage.label(
            np.roll(truth, rng.integers(0, 3), 2) | marked if seed else truth, np.ones((3, 3, 3))
        )
        yield truth.astype("u1"), np.r_[0, rng.integers(1, 10, count) / 10].astype("f4")[parts]


def saved(folder, pairs):
    for role, volumes in zip(("label", "detection_map"), zip(*pairs, strict=True), strict=True):
        (folder / role).mkdir(exist_ok=True)
        for case, voxels in enumerate(volumes):
            nib.save(nib.Nifti1Image(voxels.T, np.eye(4)), folder / role / f"{case}_{role}.nii")
    return lambda: volgrid.score(
        folder / "detection_map", folder / "run", truth=folder / "label", suite="detection-maps"
    )


@pytest.mark.parametrize("seed", range(6))
def test_detection_maps_agree_with_picai_eval(tmp_path, seed):
    from picai_eval import evaluate

    pairs = list(cohort(seed))
    peer = evaluate(y_det=[pair[1] for pair in pairs], y_true=[pair[0] for pair in pairs], num_parallel_calls=1)
    wanted = [peer.score, peer.AP, peer.auroc, *map(peer.lesion_TPR_at_FPR, FROC_RATES)]
    assert list(means(saved(tmp_path, pairs)()).values()) == pytest.approx(wanted, abs=1e-6)


def test_a_missing_or_broken_map_gets_no_credit(tmp_path):
    pairs = list(cohort(0, 6))
    pairs[1] = pairs[1][0], np.random.default_rng(0).random(pairs[1][1].shape, "f4") * 9
    pairs[2][1][0, 0, 0] = np.nan
    score = saved(tmp_path, pairs)
    (tmp_path / "detection_map/0_detection_map.nii").unlink()
    run = score()
    assert run.items["status"].to_list() == ["no_answer", "unreadable", "unreadable", "read", "read", "read"]
    assert means(run)["auroc"] == 2 / 8  # only the two ill cases that were read, against the healthy one that was
    assert "values above 1" in (notes := " ".join(run.summary["notes"])) and "NaN" in notes


def test_a_weight_counts_as_that_many_copies():
    rng, names = np.random.default_rng(0), ["cpm", "ap", "auroc", "tpr@1"]
    rows = [
        (
            count,
            list(rng.integers(1, 9, count // 2) / 9),
            list(rng.integers(1, 9, rng.integers(5)) / 9),
            rng.integers(4),
        )
        for count in rng.integers(0, 4, 20).tolist()
    ]
    scans, weights = pl.DataFrame(rows, COLUMNS, orient="row"), rng.integers(0, 3, (5, 20))
    weighted = PooledDetections(scans).scores(names, weights.astype(float), np.arange(20))
    for at, counts in enumerate(weights):
        copies = scans[np.repeat(np.arange(20), counts)]
        plain = PooledDetections(copies).scores(names, np.ones((1, 1)), np.zeros(len(copies), int))
        assert [weighted[name][at] for name in names] == pytest.approx([plain[name][0] for name in names])
