"""Working through a cohort in Chromium: visits, predictions, findings, probabilities and PET."""

import threading

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import volgrid
from tests.ingest.files import head, noise, write_nifti
from tests.report.browser import LAPTOP, PHONE, browser, pixels, serving, settle, visit  # noqa: F401
from tests.store.test_s3 import bucket  # noqa: F401
from tests.viewer.page import click, place, plane, position, readout, show, under_crosshair  # noqa: F401
from volgrid.geometry.labels import Labels
from volgrid.ingest import ingest
from volgrid.report.viewer.mask_comparison import MaskComparison
from volgrid.report.viewer.viewer_site import view_server
from volgrid.store import Finding, SliceBoxes, VolumeBox

pytestmark = pytest.mark.slow

# ruff: noqa: F811

SHAPE, NAMES = (12, 40, 40), {1: "liver", 2: "spleen", 3: "cyst", 4: "stone"}
RAS = volgrid.Grid(SHAPE, np.diag([1.0, 1, 3, 1])[:, [2, 1, 0, 3]])
MIRRORED = volgrid.Grid(SHAPE, RAS.affine @ [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 39], [0, 0, 0, 1]])
LESIONS = "Two small lesions."


def fill(store):
    """The prediction misses the spleen's slice 8 and invents a cyst. At a's second visit all lies elsewhere."""
    image, truth = np.full(SHAPE, 100, np.int16), np.zeros(SHAPE, np.uint8)
    image[0], image[-1] = -1000, 1000
    truth[2:5, 4:12, 4:12], truth[6:9, 20:29, 20:29] = 1, 2
    net = truth.copy()
    net[8], net[10, 30:35, 4:9] = 0, 3
    likely = np.zeros((3, *SHAPE), np.float32)
    likely[1, 5, 10:20, 10:20], likely[2, 5, 25:35, 25:35] = 0.8, 0.3
    likely[0] = 1 - likely.sum(axis=0)
    for session in ("a/1", "b/1"):
        scan = store.write(f"{session}/CT", image, grid=RAS, kind="image", modality="CT")
        store.write(f"{session}/truth", truth, like=scan, names=NAMES)
        store.write(f"{session}/net", net, like=scan, names=NAMES, maker="prediction")
        store.write(f"{session}/net_probabilities", likely, like=scan, kind="image", maker="prediction")
    store.annotate("a/1/CT", [Finding("first", None, VolumeBox([4, 4, 2, 12, 12, 5]))])
    scan = store.write("a/2/CT", image, grid=MIRRORED, kind="image", modality="CT")
    store.write("a/2/truth", np.roll(truth, 20, axis=1), like=scan, names=NAMES)
    store.annotate(scan.key, [Finding("second", None, VolumeBox([4, 24, 2, 12, 32, 5]))])
    drawn = SliceBoxes([[30, 2, 1, 34, 6, 2], [28, 2, 2, 36, 8, 3], [2, 2, 9, 6, 6, 10]])
    store.annotate("b/1/CT", [Finding("nodule", "Nodules <b>here</b>.", drawn), Finding("emphysema")])
    store.write("b/1/lesions", truth, like="b/1/CT", kind="mask", sentences={1: LESIONS, 2: LESIONS})
    return store


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(view_server(fill(volgrid.create(tmp_path_factory.mktemp("cohort") / "store")).url)) as server:
        yield server


def at(page, voxel):
    expect(readout(page, "Slice, row, column")).to_have_text(voxel)


def coloured(picture, least=20):
    """The least box round the pixels that are not grey, as x1, y1, x2, y2 in a whole frame of 40 by 40."""
    frame = pixels(picture)
    size = np.array(frame.shape[1::-1])
    found = (np.argwhere(np.ptp(frame, axis=2) > least)[:, ::-1] + 0.5 - size / 2) * 40 / size.min() + 20
    return np.rint([*found.min(axis=0), *found.max(axis=0)]).tolist() if len(found) else None


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_two_visits_side_by_side_have_their_own_marks_and_line_up(show, size):
    page = show("key=a/1/CT&at=3,8,8&mask=a/1/truth&predicted=a/1/net&other=a/2/CT", size)
    pictures = page.locator(".large .picture").all()
    for picture, name, (x, y) in zip(pictures, ("first", "second"), ((28, 28), (4, 8)), strict=True):
        expect(picture.locator("text")).to_have_text(name)
        assert [float(picture.locator(".box").get_attribute(one)) for one in "xy"] == pytest.approx([x, y])
    assert [coloured(picture) for picture in pictures] == [None, [4, 8, 12, 16]]  # white where both masks agree
    page.press("#stage", "3")
    expect(page.locator(".large")).to_contain_text("Sagittal")
    large, small = (
        [one.bounding_box() for one in page.locator(".plane", has_text=name).locator(".picture").all()]
        for name in ("Sagittal", "Coronal")
    )
    assert large[0]["width"] > 1.8 * small[0]["width"] and large[0]["height"] > 1.3 * small[0]["height"]
    for (first, second), along in ((large, "y" if size == LAPTOP else "x"), (small, "y")):
        for name in (along, "width", "height"):
            assert first[name] == pytest.approx(second[name], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]


def test_the_window_and_the_prediction_follow_to_another_scan_and_back_returns(show):
    page = show("key=a/1/CT")
    page.select_option("#predicted", "a/1/net")
    expect(page.locator("#legend")).to_be_visible()
    page.select_option("#window select", "lung")
    page.click("#list button[title^='a/2/CT']")
    expect(page.locator("#mask")).to_have_value("a/2/truth")
    at(page, "3, 8, 31")
    page.click("#list button[title^='b/1/CT']")
    expect(page.locator("#predicted")).to_have_value("b/1/net")
    expect(page.locator("#mask")).to_have_value("b/1/truth")
    expect(page.locator("#window select")).to_have_value("lung")
    page.select_option("#window select", "bone")
    for key in ("a/2/CT", "a/1/CT"):
        page.go_back()
        expect(page.locator("#key")).to_have_text(key)
    expect(page.locator("#predicted")).to_have_value("a/1/net")
    expect(page.locator("#window select")).to_have_value("lung")
    at(page, "3, 8, 8")


def test_back_returns_though_the_scan_that_is_left_writes_its_address_late(show):
    page = show("key=a/1/CT")
    page.click("#list button[title^='b/1/CT']")
    expect(page.locator("#key")).to_have_text("b/1/CT")
    page.evaluate("addEventListener('popstate', () => history.replaceState(null, '', '#key=b/1/CT'))")
    page.go_back()
    expect(page.locator("#key")).to_have_text("a/1/CT")


def test_a_menu_keeps_its_keys_and_zoomed_planes_follow_the_crosshair(show):
    page = show("key=a/1/CT&at=6,20,20&zoom=4")
    page.focus("#window select")
    page.keyboard.press("s")
    expect(page.locator("#window select")).to_have_value("subdural")
    assert place(page) == [6, 20, 20]

    def region(name):
        return [float(one) for one in plane(page, name).locator("svg").get_attribute("viewBox").split()]

    before = region("Axial")
    click(plane(page, "Axial"), 0.2, 0.5)
    page.keyboard.press("PageUp")
    first, _, column = place(page)
    assert first == 0 and column > 21 and region("Axial") == before
    x, y, width, height = region("Coronal")
    assert [x + width / 2, y + height / 2] == pytest.approx([39.5 - column, 34.5], abs=0.01)


def test_comparing_masks_shows_which_labels_disagree_and_where(show):
    page = show("key=a/1/truth&predicted=a/1/net")
    expect(page.locator("#labels button")).to_have_text(["cyst only predicted", "spleen 80%", "liver 100%"])
    expect(page.locator("#agreement")).to_have_text("Labels that differ: 2 of 3.")
    expect(page.locator("#legend .key:visible")).to_have_text(["Reference", "Predicted", "Both", "Missed", "Extra"])
    for name, voxel in {"cyst": "10, 32, 6", "spleen": "8, 24, 24", "liver": "3, 8, 8"}.items():
        page.click(f"#labels >> text={name}")
        at(page, voxel)


@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_counts_as_numpy_does_on_any_grid(tmp_path, seed):
    wanted, given = np.random.default_rng(seed).integers(0, 4, (2, *SHAPE)).astype(np.uint8)
    store, ignored = volgrid.create(tmp_path), 3 if seed > 1 else None
    reference = store.write("a/1/truth", wanted, grid=RAS, names=Labels({1: "one"}, ignore=ignored))
    grid, voxels = (MIRRORED, given[..., ::-1]) if seed % 2 else (RAS, given)
    compared, counted = (
        MaskComparison(reference, store.write("a/1/net", voxels, grid=grid, kind="mask"), 0),
        wanted != ignored,
    )
    assert [list(one.values()) for one in compared.labels()] == [
        [
            value,
            *(
                (side & counted).sum()
                for side in (wanted == value, given == value, (wanted == value) & (given == value))
            ),
        ]
        for value in (1, 2, 3)
    ]
    as_one_region = np.isin(wanted, [1, 2]) != np.isin(given, [1, 2])
    in_either_label = ((wanted == 1) != (given == 1)) | ((wanted == 2) != (given == 2))
    for merged, differs in ((True, as_one_region), (False, in_either_label)):
        wrong, voxel = differs & counted, compared.worst_voxel([1, 2], merged=merged)
        assert wrong[voxel] and voxel[0] == wrong.sum(axis=(1, 2)).argmax()


def test_findings_are_listed_with_their_sentences_and_each_place_is_jumped_to(show):
    page = show("key=b/1/CT&at=0,0,0")
    entries = page.locator("#findings button")
    expect(entries).to_contain_text([f"2 places{LESIONS}", "nodule2 placesNodules <b>here</b>.", "emphysemawhole scan"])
    for entry, voxel in [(0, "3, 8, 8"), (0, "7, 24, 24"), (1, "2, 5, 32"), (1, "9, 4, 4")]:
        entries.nth(entry).click()
        at(page, voxel)
    expect(page.locator("#mask")).to_have_value("b/1/lesions")


def test_probabilities_are_drawn_from_the_threshold_up(show, visit):
    page = show("key=a/1/CT&at=5,30,30")
    page.select_option("#probabilities", "a/1/net_probabilities")
    expect(readout(page, "Probability")).to_have_text("0.300")
    assert coloured(plane(page, "Axial")) == [20, 20, 30, 30]
    page.fill("#threshold", "0.29")
    assert coloured(plane(page, "Axial")) == [5, 5, 30, 30]
    page.select_option("#channel", label="spleen")
    page.wait_for_url("**channel=2*")
    assert coloured(plane(visit(page.url), "Axial")) == [5, 5, 15, 15]
    page.fill("#threshold", "0.31")
    assert coloured(plane(page, "Axial")) is None
    expect(show("key=a/1/CT&probabilities=a/2/CT").locator("#notes")).to_contain_text("from 0 to 1")


def test_a_mask_of_a_scan_with_a_doubtful_registration_has_a_note(tmp_path, visit):
    write_nifti(tmp_path / "in/a/1/T1.nii", head(), np.diag([2.0, 2, 2, 1]))
    write_nifti(tmp_path / "in/a/2/T1.nii", noise(shape=(40, 48, 48)), np.diag([2.1, 2, 2, 1]))
    assert list(ingest(tmp_path / "in", tmp_path / "store", register=True).doubtful) == ["a/2/T1"]
    volgrid.open(tmp_path / "store").write("a/2/lesion", head() > head().mean(), like="a/2/T1")
    with serving(view_server(tmp_path / "store", "a/1/T1")) as server:
        page = visit(server.url)
        expect(page.locator("#notes")).to_be_empty()
        page.select_option("#mask", "a/2/lesion")
        expect(page.locator("#notes")).to_contain_text("The registration of a/2/T1 and its masks is in doubt")
        page.click("#list button[title^='a/2/lesion']")
        expect(page.locator("#notes")).to_contain_text("The registration of a/2/T1 is in doubt")
        page.close()


def test_real_pet_is_blended_over_ct_by_its_millimetres(shared_data, tmp_path, visit):
    folder = shared_data / "sarcoma/nifti/STS_002"
    for name in ("CT", "PET"):
        assert not ingest(folder / f"{name}_image.nii.gz", tmp_path / "store", key=f"s/1/{name}").failed
    pet, ct = nibabel.load(folder / "PET_image.nii.gz"), volgrid.open(tmp_path / "store")["s/1/CT"]
    uptake = pet.get_fdata()
    hottest = nibabel.affines.apply_affine(pet.affine, np.unravel_index(uptake.argmax(), uptake.shape))
    voxel = ",".join(f"{index:.0f}" for index in ct.grid.to_indices(hottest))
    with serving(view_server(tmp_path / "store")) as server:
        page = visit(f"{server.url}#key=s/1/CT&at={voxel}&other=s/1/PET&otherWindow=0,{2.5 * uptake.max()}")
        expect(page.locator("#layout")).to_have_value("blend")
        assert np.abs(position(page) - hottest).max() < 2
        assert float(readout(page, "Compared").inner_text().split()[0]) > 0.85 * uptake.max()
        red, green, blue = under_crosshair(plane(page, "Axial"))
        assert red > max(green, blue) + 90 and np.median(np.ptp(pixels(plane(page, "Axial")), axis=2)) < 5
        page.fill("#opacity", "0")
        assert np.ptp(pixels(plane(page, "Axial")), axis=2).max() == 0
        page.close()


def test_the_viewer_says_when_its_server_hangs(show, served, monkeypatch):
    page, released, get = show("key=a/1/CT"), threading.Event(), served.site.get
    monkeypatch.setattr(served.site, "get", lambda *asked: released.wait() and get(*asked))
    page.press("#stage", "PageDown")
    expect(page.locator("#slow")).to_be_visible()
    page.evaluate("const now = performance.now.bind(performance); performance.now = () => now() + 200_000; 0")
    expect(page.locator(".large .fault").first).to_contain_text("The server does not answer")
    released.set()
    page.close()


def test_a_store_on_s3(bucket, visit):
    with serving(view_server(fill(volgrid.create(f"{bucket}/cohort")).url)) as server:
        page = visit(f"{server.url}#key=a/1/truth&predicted=a/1/net&go=2")
        at(page, "8, 24, 24")
        assert coloured(plane(page, "Axial")) == [11, 11, 20, 20]
        page.click("#list button[title^='b/1/CT']")
        expect(page.locator("#predicted")).to_have_value("b/1/net")
        expect(page.locator("#findings")).to_contain_text(LESIONS)
        expect(page.locator("#labels")).to_contain_text("spleen 80%")
        page.close()
