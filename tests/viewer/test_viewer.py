"""`volgrid view` in Chromium, on real scans. What is right comes from nibabel's reading of their files."""

import subprocess
import sys
import urllib.request
from urllib.error import HTTPError

import nibabel
import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import LAPTOP, PHONE, browser, pixels, serving, settle, visit  # noqa: F401
from tests.report.runs import MARKUP
from tests.viewer.page import click, open_place, place, plane, position, readout, under_crosshair
from volgrid.ingest import ingest
from volgrid.report.viewer.viewer_site import view_server
from volgrid.store import scan as stored_scans

pytestmark = pytest.mark.slow

FILES = {
    "marker/LR/T1": "nifti-left-right/avg152T1_LR_nifti.nii.gz",
    "marker/RL/T1": "nifti-left-right/avg152T1_RL_nifti.nii.gz",
    "shoulder/1/MR": "dicom-oblique/dicom",
    "phantom/1/sagittal": "dicom-sagittal/dicom",
    "permuted/1/T1": "nifti-niivue/AIL.nii.gz",
    "body/1/CT": "ct-organs/ct.nii.gz",
    "brain/1/bold": "nifti-nibabel/functional.nii",
}
SIDES = {"Axial": list("RLAP"), "Coronal": list("RLSI"), "Sagittal": list("APSI")}
NAMES = {5: "liver", 1: MARKUP}

# ruff: noqa: F811


@pytest.fixture(scope="module")
def scans(shared_data):
    return shared_data / "scans"


@pytest.fixture(scope="module")
def store(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    rows = [
        [*key.split("/"), str(scans / path), "Zürich" if "marker" in key else "Basel"] for key, path in FILES.items()
    ]
    pl.DataFrame(rows, ["subject", "session", "sequence", "path", "site"], orient="row").write_csv(folder / "scans.csv")
    (folder / "boxes.csv").write_text("key,x1,y1,z1,x2,y2,z2,label\nbody/1/CT,70,40,10,100,60,20,mass\n")
    assert not ingest(folder / "scans.csv", folder / "store", annotations=folder / "boxes.csv", workers=1).failed
    opened = volgrid.open(folder / "store")
    organs = np.asarray(nibabel.load(scans / "ct-organs/labels.nii.gz").dataobj).T.astype(np.uint8)
    opened.write("body/1/organs", organs, like="body/1/CT", names=NAMES)
    opened.write("body/1/predicted", np.where(organs == 5, 0, organs), like="body/1/CT", names=NAMES)
    opened.write("plain/1/image", np.arange(60.0).reshape(3, 4, 5), grid=volgrid.Grid.unoriented((3, 4, 5)))
    return opened


@pytest.fixture(scope="module")
def served(store):
    with serving(view_server(store.url)) as server:
        yield server


@pytest.fixture
def show(served, visit):
    def open_scan(key, more="", size=LAPTOP):
        return open_place(visit, served, f"key={key}{more}", size)

    return open_scan


def test_the_left_right_marker_pair_look_the_same_in_radiological_display(show, scans):
    pages = [show("marker/LR/T1", "&at=40,50,20"), show("marker/RL/T1", "&at=40,50,70")]
    np.testing.assert_array_equal(*map(position, pages))
    for name, sides in SIDES.items():
        np.testing.assert_array_equal(*(pixels(plane(page, name)) for page in pages))
        expect(plane(pages[0], name).locator(".side")).to_have_text(sides)
    image = nibabel.as_closest_canonical(nibabel.load(scans / FILES["marker/LR/T1"]))
    wanted, frame = np.asarray(image.dataobj)[::-1, ::-1, 40].T, pixels(plane(pages[0], "Axial"))[..., 0]
    scale = min(np.divide(frame.shape, wanted.shape))
    centres = [
        (shown / 2 + (np.arange(n) + 0.5 - n / 2) * scale).astype(int)
        for shown, n in zip(frame.shape, wanted.shape, strict=True)
    ]
    same, mirrored = (
        np.corrcoef(frame[np.ix_(*centres)].ravel(), one.ravel())[0, 1] for one in (wanted, wanted[:, ::-1])
    )
    assert same > 0.995 > mirrored
    start = position(pages[0])
    pages[0].keyboard.press("ArrowRight")  # to the scan whose columns run the other way
    expect(pages[0].locator("#key")).to_have_text("marker/RL/T1")
    assert place(pages[0]) == [40, 50, 70] and (position(pages[0]) == start).all()
    pages[0].go_back()
    expect(pages[0].locator("#key")).to_have_text("marker/LR/T1")
    for page in pages:
        click(plane(page, "Axial"), 0.3, 0.5)
        assert position(page)[0] > 30
        expect(page.locator(".plane", has_text="Sagittal").locator(".place").first).to_contain_text("Patient's right")


@pytest.mark.parametrize("key", ["shoulder/1/MR", "phantom/1/sagittal", "permuted/1/T1"])
def test_the_crosshair_has_the_files_value_and_moves_towards_the_side_named(show, scans, key):
    page = show(key)
    image = nibabel.load(scans / FILES[key].replace("/dicom", "/reference.nii.gz"))
    assert ("tilted" in page.locator("#planes").inner_text()) == (key == "shoulder/1/MR")
    for name, sides in SIDES.items():
        expect(plane(page, name).locator(".side")).to_have_text(sides)
        click(plane(page, name), 0.5, 0.5)
        for there, back, side in (("a", "d", sides[0]), ("w", "s", sides[2])):
            start = position(page)
            page.keyboard.press(there)
            moved = (position(page) - start) * (1 if side in "RAS" else -1)
            assert np.argmax(moved) == "RASLPI".index(side) % 3 and moved.max() > 0.2
            page.keyboard.press(back)
    click(page.locator(".large .picture").first, 0.42, 0.55)
    index = nibabel.affines.apply_affine(np.linalg.inv(image.affine), position(page))
    np.testing.assert_allclose(index, index.round(), atol=0.2)  # the millimetres have one decimal
    value = image.get_fdata()[tuple(index.round().astype(int))].item()
    assert float(readout(page, "Value").inner_text()) == pytest.approx(value, rel=1e-5)
    page.keyboard.type("+" * 10)
    level, width = (float(one.input_value()) for one in page.locator("#window input").all())
    for name in SIDES:
        grey = np.clip((value - level) / width + 0.5, 0, 1) * 255
        assert abs(under_crosshair(plane(page, name))[0] - grey) < 8


def test_masks_boxes_and_a_prediction(show, store):
    page = show("body/1/organs")
    expect(page.locator("#key")).to_have_text("body/1/CT")
    expect(page.locator("#labels button").first).to_have_text(MARKUP)
    page.click("#labels >> text=liver")
    expect(readout(page, "Mask")).to_have_text("liver (5)")
    for name in SIDES:
        red, green, blue = under_crosshair(plane(page, name))
        assert red > blue > green  # label 5 is pink
    page.select_option("#predicted", "body/1/predicted")
    expect(readout(page, "Predicted")).to_have_text("0")
    red, green, blue = under_crosshair(plane(page, "Axial"))
    assert min(red, green) > blue + 30  # missed, so the reference's yellow
    page.press("#stage", "m")
    assert np.ptp(pixels(plane(page, "Axial")), axis=2).max() == 0

    page, scan = show("body/1/CT", "&at=19,40,99"), store["body/1/CT"]
    for name, at in zip(SIDES, (19, 40, 99), strict=True):
        wanted = volgrid.View.of(scan.grid, name.lower(), slices=[at]).to_frames(scan.boxes).corners[0] * 3
        x, y, *size = (
            float(plane(page, name).locator(".box").get_attribute(one)) for one in ("x", "y", "width", "height")
        )
        np.testing.assert_allclose([x, y, x + size[0], y + size[1]], wanted, atol=0.01)
    expect(plane(page, "Axial").locator("text")).to_have_text("mass")
    page.keyboard.press("ArrowDown")
    assert place(page) == [20, 40, 99] and [plane(page, name).locator(".box").count() for name in SIDES] == [0, 1, 1]


def test_a_registration_is_judged_side_by_side_or_as_a_chequerboard(scans, tmp_path, visit):
    files = {f"ms/{at}/FLAIR": scans / f"ms-longitudinal/study{at}_FLAIR.nii.gz" for at in (1, 2)}
    for key, path in files.items():
        assert not ingest(path, tmp_path / "store", key=key).failed
    with serving(view_server(tmp_path / "store", "ms/1/FLAIR")) as server:
        page = visit(f"{server.url}#other=ms/2/FLAIR")

        def likeness():
            settle(page)
            return np.corrcoef([pixels(one).ravel() for one in page.locator(".large .picture").all()])[0, 1]

        expect(page.locator("#notes")).to_contain_text("not registered")
        before = likeness()
        assert not ingest([], tmp_path / "store", register=True).failed
        page.reload()
        assert 1 - likeness() < (1 - before) / 2
        expect(page.locator("#notes")).to_be_empty()
        page.fill("#otherWindow input >> nth=0", "1e6")  # all black
        page.keyboard.type("\nc")
        frame = pixels(page.locator(".large .picture").first)[..., 0]
        height, width = frame.shape
        squares = [frame[height // 2 + y * 30, width // 2 + x * 30] > 0 for y in (-1, 1) for x in (-1, 1)]
        assert squares in ([True, False, False, True], [False, True, True, False])
        page.close()


def test_keys_window_zoom_and_pan_and_the_address_returns_there(show, visit):
    page = show("body/1/CT", "&at=15,50,60")
    page.select_option("#window select", "soft-tissue")
    page.focus("#window select")
    page.keyboard.press("Escape")
    page.keyboard.type("].++2")
    page.keyboard.press("PageUp")
    before = plane(page, "Coronal").locator("svg").get_attribute("viewBox").split()
    page.keyboard.press("Shift+ArrowRight")
    after = plane(page, "Coronal").locator("svg").get_attribute("viewBox").split()
    assert float(after[0]) > float(before[0]) and float(after[2]) == pytest.approx(122 * 3 / 2, rel=1e-4)
    assert [one.input_value() for one in page.locator("#window input").all()] == ["60", "500"]
    page.keyboard.press("b")
    page.wait_for_url("**hide=boxes*")
    linked = visit(page.url)
    assert place(linked) == place(page) == [15, 40, 60]
    expect(linked.locator(".large")).to_contain_text("Coronal")
    for name in SIDES:
        assert np.abs(pixels(plane(linked, name)) - pixels(plane(page, name))).mean() < 1
    linked.goto(page.url.replace("at=15", "at=999").replace("window=", "window=x"))
    expect(readout(linked, "Slice, row, column")).to_have_text("29, 40, 60")


def test_the_wheel_and_dragging(show):
    page = show("body/1/CT", "&at=15,50,60&window=0,300")
    bounds = plane(page, "Axial").bounding_box()
    x, y = bounds["x"] + bounds["width"] * 0.3, bounds["y"] + bounds["height"] * 0.4

    def drag(across, down, button="left"):
        page.mouse.move(x, y)
        page.mouse.down(button=button)
        page.mouse.move(x + across, y + down)
        page.mouse.up(button=button)
        return place(page)

    pointed = drag(0, 0)
    page.mouse.wheel(0, 100)
    expect(readout(page, "Slice, row, column")).to_contain_text("16, ")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -300)
    page.keyboard.up("Control")
    expect(page.locator("#zoom")).to_have_text("200%")
    assert drag(0, 0)[1:] == pointed[1:] != [50, 60]
    assert drag(300, 30, "right")[1:] == pointed[1:]
    assert [one.input_value() for one in page.locator("#window input").all()] == ["180", "600"]
    drag(90, 40, "middle")
    assert drag(90, 40)[1:] == pointed[1:] != drag(0, 0)[1:]


def test_the_list_is_searched_by_key_and_metadata_at_any_width(show):
    page = show("brain/1/bold", "&volume=3", PHONE)
    expect(page.locator("#volumes")).to_contain_text("Volume 3 of 0 to 19")
    page.keyboard.type("/site=zurich\n")
    expect(page.locator("#list h3")).to_contain_text(["marker/LRsite=Zürich", "marker/RL"])
    expect(page.locator("#key")).to_have_text("marker/LR/T1")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#key")).to_have_text("marker/RL/T1")
    expect(page.locator("#facts")).to_contain_text("91×109×91")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]
    assert page.locator(".large .picture").first.bounding_box()["width"] > 350
    page.keyboard.type("/plain\n")
    expect(page.locator("#notes")).to_contain_text("no orientation")
    expect(readout(page, "Value")).to_have_text("32")
    assert not page.locator(".side").count() and "Axial" not in page.locator("#planes").inner_text()
    colours = []
    for _ in range(2):
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.click("#theme")
    assert colours == ["rgb(13, 17, 23)", "rgb(243, 245, 248)"]


def fetch(url, **headers):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, None, headers)
        ) as reply:
            return reply.status, reply.read()
    except HTTPError as error:
        return error.code, error.read()


def test_a_slice_reads_only_its_own_chunks_and_once(store, monkeypatch):
    read, original = [], stored_scans.read_block
    monkeypatch.setattr(stored_scans, "read_block", lambda *given: read.append(given[-1]) or original(*given))
    with serving(view_server(store.url)) as server:
        for query in ("slice=9", "slice=11", "axis=2&slice=70", "axis=2&slice=99"):
            assert fetch(f"{server.url}slice?key=body/1/CT&{query}")[0] == 200
    assert read == [[range(8, 12), range(101), range(122)], [range(30), range(101), range(64, 122)]]


def test_bad_requests_are_named_and_strangers_refused(served, store, cli):
    for route, words in [
        ("scan?key=body/1/ct", b"Did you mean body/1/CT"),
        ("scan?key=../1/CT", b"is not a key"),
        ("slice?key=body/1/CT&slice=30", b"Slice 30 is outside"),
        ("slice?key=body/1/CT&window=9:1", b"from a low number"),
        ("label?key=body/1/organs&label=x", b"label"),
        ("likely?key=body/1/CT&channel=2", b"no volume 2"),
        ("voxel?key=body/1/CT&row=101", b"is outside"),
        ("layer?key=body/1/CT&other=plain/1/image", b"no orientation"),
    ]:
        status, body = fetch(served.url + route)
        assert status == 400 and words in body
    assert fetch(served.url.replace(served.token, "guess") + "scans")[0] == 403
    assert fetch(f"{served.url}scans", Origin="http://other.example")[0] == 403
    assert [cli("view", *given).status for given in ([store.url, "body/1/ct"], [f"{store.url}-not"])] == [2, 2]


def test_the_command_shows_a_scan(store, visit):
    command = [sys.executable, "-m", "volgrid", "view", store.url, "body/1/CT"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page = visit(process.stdout.readline().split()[-1])
            expect(readout(page, "Mask")).to_be_visible()
            assert all(pixels(plane(page, name)).max() > 200 for name in SIDES)
            page.close()
        finally:
            process.kill()
