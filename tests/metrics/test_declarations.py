"""Mask scores that another package declares."""

import math
import sys

import numpy as np
import pytest

import volgrid
from tests.suites.test_masks import organs, save
from volgrid import Grid, extensions
from volgrid.errors import InputError, VolgridError
from volgrid.metrics import MaskScore, mask_scores
from volgrid.metrics.masks import pairs

SPACING = (2, 0.8, 0.8)
SENSITIVITY = "MaskScore('sensitivity', 'Share found', lambda pair: pair.predicted[pair.truth].mean(), worst=0.0)"
EXTRA = (
    "MaskScore('extra', 'Extra', lambda pair: (pair.predicted & ~pair.truth).sum(), "
    "worst=None, unit='voxels', lower_is_better=True)"
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package on the path, with an entry point for each declaration."""

    def installing(*declarations):
        info = tmp_path / "site/more_scores-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: more-scores\nVersion: 1.0\n")
        entries = [f"s{at} = more_scores:s{at}" for at in range(len(declarations))]
        (info / "entry_points.txt").write_text("\n".join(["[volgrid.mask_scores]", *entries]))
        code = [f"s{at} = {declaration}" for at, declaration in enumerate(declarations)]
        (info.parent / "more_scores.py").write_text("\n".join(["from volgrid.metrics import *", *code]))
        monkeypatch.syspath_prepend(info.parent)
        extensions.installed.cache_clear()

    yield installing
    sys.modules.pop("more_scores", None)
    extensions.installed.cache_clear()


def scored(folder, name, predictions):
    for case in "abcd":
        save(folder / f"truth/{case}.nii.gz", organs())
    for case, voxels in predictions.items():
        save(folder / f"{name}/{case}.nii.gz", voxels)
    return volgrid.score(folder / name, folder / f"run-{name}", truth=folder / "truth", suite="masks")


def test_a_score_follows_the_rules_for_empty_masks(install):
    install(SENSITIVITY, EXTRA)
    scores = mask_scores(organs(0, [1, 2]), organs(2, [1, 3]), spacing=SPACING, labels=[1, 2, 3, 4])
    found = [(one["sensitivity"], one["extra"]) for one in scores.values()]
    np.testing.assert_array_equal(found, [(0.75, 40), (0, 0), (0, 160), (math.nan, math.nan)])


def test_a_score_reaches_the_run_the_comparison_and_the_report(install, tmp_path, cli):
    install(SENSITIVITY, EXTRA)
    near = scored(tmp_path, "near", {"a": organs(), "b": organs(2), "c": organs(0, [1])})
    far = scored(tmp_path, "far", dict.fromkeys("abcd", organs(4)))
    assert near.items["sensitivity"].to_list() == [1, 1, 0.75, 0.75, 1, 0, 0, 0]
    assert near.items["extra"].to_list() == [0, 0, 40, 40, 0, 0, 0, 0]
    assert near.summary["scores"]["sensitivity"]["mean"] == 4.5 / 8
    assert volgrid.compare([far.path, near.path], ["extra"]).leaderboard["run"].to_list() == ["near", "far"]
    assert cli("report", near.path, "--out", tmp_path / "report.html").status == 0
    assert "Share found" in (tmp_path / "report.html").read_text()


def test_scores_share_the_distances(install, monkeypatch):
    options = "worst=99, unit='mm', needs_spacing=True, basis=MaskBasis.SURFACES"
    install(f"MaskScore('hd', 'HD', lambda pair: pair.distances.hausdorff(), {options})")
    measure, calls = pairs.voxel_distances, []
    monkeypatch.setattr(pairs, "voxel_distances", lambda *given: calls.append(given[2]) or measure(*given))
    assert mask_scores(organs(), organs(2), spacing=SPACING)[1]["hd"] == pytest.approx(1.6)
    assert calls == [1, 2]
    assert mask_scores(organs(), organs(2), spacing=SPACING, surfaces="area")[1]["hd"] == pytest.approx(1.6)
    assert "hd" not in mask_scores(organs(), organs(2), spacing=SPACING, surfaces=None)[1]


def test_a_score_in_another_unit_has_no_value_without_a_spacing(install, tmp_path):
    install(
        "MaskScore('area', 'Area', lambda pair: pair.spacing_mm[1:].prod(), worst=0, unit='mm²', needs_spacing=True)"
    )
    scan = volgrid.create(tmp_path / "store").write("p/1/m", organs(), grid=Grid.unoriented(organs().shape))
    assert math.isnan(mask_scores(scan, scan)[1]["area"])
    assert mask_scores(scan, scan, spacing=SPACING)[1]["area"] == pytest.approx(0.64)


@pytest.mark.parametrize("name", ["dice", "truth_ml", "sensitivity", "case", "label"])
def test_a_name_that_is_taken_is_refused(install, tmp_path, name):
    install(SENSITIVITY, f"MaskScore({name!r}, 'Mine', lambda pair: 1, worst=0)")
    with pytest.raises(VolgridError, match=f"mask score '{name}' .* is taken"):
        scored(tmp_path, "net", {"a": organs()})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / pair.predicted_voxels", "failed .ZeroDivisionError"),
        ("pair.distances.hausdorff()", "An empty mask has no surface"),
        ("None", "gave None"),
        ("float('inf')", "gave inf"),
    ],
)
def test_a_faulty_score_is_named(install, body, message):
    install(f"MaskScore('mine', 'Mine', lambda pair: {body}, worst=None)")
    with pytest.raises(VolgridError, match=f"The mask score mine .*{message}"):
        mask_scores(organs(), organs() * 0, spacing=SPACING)


def test_a_declaration_is_checked():
    with pytest.raises(InputError, match="needs_spacing=True"):
        MaskScore("far", "Far", len, worst=0, unit="mm")
    with pytest.raises(InputError, match="name is a word"):
        MaskScore("two words", "Far", len, worst=0)
