"""What stays in sight in the viewer: from one scan to the next, at an address, and on a phone."""

import numpy as np
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import (  # noqa: F401
    LAPTOP,
    PHONE,
    browser,
    in_sight_together,
    overflowing,
    pixels,
    serving,
    settle,
    visit,
)
from tests.viewer.page import place, plane, readout, show  # noqa: F401
from volgrid.report.viewer.viewer_site import view_server

pytestmark = pytest.mark.slow

# ruff: noqa: F811

SHAPE = (12, 40, 40)
GRID = volgrid.Grid(SHAPE, np.diag([1.0, 1, 3, 1])[:, [2, 1, 0, 3]])
COARSE = volgrid.Grid((12, 20, 20), GRID.affine @ np.diag([1, 2, 2, 1]))
LONG = "left_" + "posterior_inferior_cerebellar_artery_" * 3
VISITS = ("a/1", "a/2", "b/1", "b/2", "c/day0", "c/day90", "c/day400")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Each visit's lesions were drawn on its FLAIR. The prediction gives one the wrong label, and adds a voxel."""
    store = volgrid.create(tmp_path_factory.mktemp("following") / "store")
    image, lesions = np.random.default_rng(0).uniform(5, 99, SHAPE), np.zeros(SHAPE, np.uint8)
    lesions[2:5, 4:13, 4:13], lesions[7, 20:27, 20:27] = 1, 2
    names = {1: LONG, 2: "cyst"}
    for session in VISITS:
        flair = store.write(f"{session}/FLAIR", image, grid=GRID, modality="MR")
        store.write(f"{session}/T2", image, grid=GRID, modality="MR")
        store.write(f"{session}/lesions", lesions, like=flair, names=names)
    store.write("a/1/DWI", np.stack([image[:, ::2, ::2]] * 2), grid=COARSE, modality="MR")
    pet = store.write("a/1/PET", image, grid=GRID, modality="PT")
    store.write("a/1/uptake", lesions == 2, like=pet)
    net = np.minimum(lesions, 1)
    net[10, 35, 35] = 1
    store.write("a/1/net", net, like="a/1/T2", names=names, maker="prediction")
    store.write("a/1/net_probabilities", net * 0.9, like="a/1/T2", kind="image", maker="prediction")
    plain = store.write("plain/1/image", image, grid=volgrid.Grid.unoriented(SHAPE))
    store.write("plain/1/label", lesions, like=plain, names=names)
    with serving(view_server(store.url)) as server:
        yield server


def go_to(page, key):
    page.click(f"#list button[title^='{key}']")
    expect(page.locator("#key")).to_have_text(key)
    settle(page)


def test_the_mask_stays_on_a_scan_that_has_none_of_its_own(show):
    page = show("key=a/1/FLAIR")
    for key in ("a/1/T2", "a/1/DWI", "a/2/T2", "b/1/T2"):
        go_to(page, key)
        assert page.input_value("#mask") == f"{key[:3]}/lesions"
        assert np.ptp(pixels(plane(page, "Axial")), axis=2).max() > 50
    go_to(page, "a/1/PET")
    assert page.input_value("#mask") == "a/1/uptake"
    go_to(page, "a/1/T2")
    assert page.input_value("#mask") == "a/1/uptake"
    assert show("key=b/2/T2").input_value("#mask") == "b/2/lesions"


def test_a_mask_of_another_visit_stays_within_the_visit(show):
    page = show("key=a/2/FLAIR&mask=a/1/lesions")
    go_to(page, "a/2/T2")
    assert page.input_value("#mask") == "a/1/lesions"


def test_the_compared_visit_follows_to_the_next_sequence_and_subject(show):
    page = show("key=a/2/FLAIR")
    page.select_option("#other", "a/1/FLAIR")
    expect(page.locator("#otherMask")).to_have_value("a/1/lesions")
    for key, compared in {
        "b/2/FLAIR": "b/1/FLAIR",
        "b/2/T2": "b/1/T2",
        "b/1/T2": "b/2/T2",
        "c/day400/FLAIR": "c/day90/FLAIR",
        "plain/1/image": "",
        "a/2/T2": "a/1/T2",
    }.items():
        go_to(page, key)
        assert page.input_value("#other") == compared
    assert page.input_value("#otherMask") == "a/1/lesions"


@pytest.mark.parametrize(
    ("go", "voxel"), [("all", [7, 23, 23]), ("1,2", [7, 23, 23]), ("all&merged=1", [10, 35, 35]), ("2", [7, 23, 23])]
)
def test_an_address_goes_to_a_lesion_with_the_wrong_label(show, go, voxel):
    assert place(show(f"key=a/1/lesions&predicted=a/1/net&go={go}")) == voxel


def test_escape_empties_the_search_and_lists_every_scan(show):
    page = show("key=a/1/FLAIR")
    every = page.inner_text("#count")
    page.fill("#search", "dwi")
    expect(page.locator("#list button")).to_have_count(1)
    page.press("#search", "Escape")
    assert (page.input_value("#search"), page.inner_text("#count")) == ("", every)


@pytest.mark.parametrize("size", [PHONE, (360, 640), (800, 390)])
@pytest.mark.parametrize(
    ("address", "control"),
    [
        ("key=a/1/FLAIR&other=a/1/PET", "#opacity"),
        ("key=a/1/FLAIR&probabilities=a/1/net_probabilities", "#threshold"),
        ("key=a/1/DWI", "#volume"),
        ("key=a/1/FLAIR&other=a/2/FLAIR", ".large input"),
    ],
)
def test_on_a_phone_a_slider_is_in_sight_with_its_pictures(show, address, control, size):
    page = show(address, size)
    page.locator(control).evaluate("slider => slider.scrollIntoView({ block: 'center' })")
    assert in_sight_together(page, page.locator(control), *page.locator(".large .picture:visible").all())


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_a_long_label_stays_in_its_place(show, size):
    page = show("key=a/1/lesions&predicted=a/1/net", size)
    expect(page.locator("#agreement")).to_contain_text("Labels that differ")
    expect(readout(page, "Mask")).to_contain_text(LONG)
    assert overflowing(page) == []


def test_a_scan_without_a_spacing_has_no_millimetres(show):
    page = show("key=plain/1/image")
    assert place(page) == [3, 8, 8]
    assert page.locator("#facts div", has_text="Spacing").locator("dd").inner_text() == "unknown"
    assert "mm" not in page.inner_text("main")
    expect(page.locator("#notes")).to_contain_text("no spacing")
