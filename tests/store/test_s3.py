"""A store on a real SeaweedFS server, which these tests start on loopback."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import numpy as np
import pytest
import zarr
from imagecodecs import png_decode

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from tests.store.model import Machine
from tests.store.seaweed import BUCKET, seaweed, use_endpoint
from tests.store.test_workspace import fill, race
from volgrid import DamageError
from volgrid.ingest import ingest
from volgrid.report.viewer.viewer_site import ViewerSite
from volgrid.store.check import check
from volgrid.store.storage import outages, s3, storage_at

pytestmark = pytest.mark.slow

VOXELS = noise(shape=(32, 128, 128))


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")):
        yield BUCKET


@pytest.fixture
def url(bucket, tmp_path):
    ingest(write_nifti(tmp_path / "x.nii", VOXELS), f"{bucket}/{tmp_path.name}", key="a/1/x")
    return f"{bucket}/{tmp_path.name}"


def test_the_commands_work(url, tmp_path, cli):
    boxes = write_table(tmp_path / "b.csv", "key,slice,x1,y1,x2,y2", "a/1/x,5,1,1,4,4")
    again = cli("ingest", tmp_path / "x.nii", "--key", "a/1/x", "--store", url, "--annotations", boxes, "--register")
    assert again.out == f"{url}: 1 unchanged, 1 annotated, 1 registered.\n"
    assert "a/1/x" in cli("ls", url).out and cli("check", url).status == 0
    scan = volgrid.open(url)["a/1/x"]
    assert scan.boxes.corners.tolist() == [[1, 1, 5, 4, 4, 6]]
    np.testing.assert_array_equal(scan[...], VOXELS)
    for name in ("zarr.json", "c.0.0.0"):
        storage_at(tmp_path / "copy").put(name, storage_at(scan.url).get(name))
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "copy", mode="r")[...], VOXELS)
    ingest(write_nifti(tmp_path / "x.nii", VOXELS + 1), url, key="a/1/x")
    time.sleep(1)  # the server's times are whole seconds
    assert check(volgrid.open(url), repair=True, grace_hours=0).files_removed == 2
    np.testing.assert_array_equal(volgrid.open(url)["a/1/x"][...], VOXELS + 1)


def test_the_viewer_lists_and_draws(url):
    session, scan = ViewerSite(url, "a/1/x"), volgrid.open(url)["a/1/x"]
    assert b"a/1/x" in session.get("scans", {}).body
    drawn = png_decode(session.get("slice", {"key": "a/1/x", "slice": "5"}).body)
    wanted = volgrid.render.frames(
        scan, volgrid.View.of(scan.grid, slices=[5], size=128).replace(resized=(128, 128), padding=[0] * 4)
    )
    np.testing.assert_allclose(drawn.astype(int), wanted[0], atol=1)


def test_a_read_fetches_only_its_chunks(url, monkeypatch):
    scan, fetched, read = volgrid.open(url)["a/1/x"], [], s3._S3Object.read
    monkeypatch.setattr(s3._S3Object, "read", lambda file, at, size: fetched.append(size) or read(file, at, size))
    monkeypatch.setattr(s3.S3Storage, "get", None)
    np.testing.assert_array_equal(scan[9, 70:90, :60], VOXELS[9, 70:90, :60])
    assert len(fetched) == 2 and sum(fetched) < VOXELS.nbytes / 32
    np.testing.assert_array_equal(scan[::9, 60:], VOXELS[::9, 60:])  # ranges both near and far apart


@pytest.mark.parametrize("keep", [0, 100, 2000, -5])
def test_a_cut_off_object_is_damage(url, keep):
    storage, scan = storage_at(url), volgrid.open(url)["a/1/x"]
    shard = f"{scan.url.removeprefix(f'{url}/')}/c.0.0.0"
    storage.put(shard, storage.get(shard)[:keep])
    with pytest.raises(DamageError):
        scan[-1]
    assert len(check(volgrid.open(url)).problems) == 1


def test_racing_updates_lose_nothing(url):
    storage = storage_at(url)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: storage.update("count", lambda old: b"%d" % (int(old or 0) + 1)), range(24)))
    assert storage.get("count") == b"24"


def test_a_forked_child_reads_after_its_parent(url):
    voxels = (scan := volgrid.open(url)["a/1/x"])[...]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(np.asarray, [scan]).get(30), voxels)


def test_a_wrong_prefix_bucket_or_secret_is_named(url, cli, monkeypatch):
    assert "s3://scans/nothing is not a volgrid store" in cli("ls", "s3://scans/nothing").err
    assert "NoSuchBucket" in cli("ls", "s3://absent/store").err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    outcome = cli("ls", url)
    assert outcome.status == 2 and "AWS_SECRET_ACCESS_KEY" in outcome.err


def test_write_remove_and_rename_with_other_writers_at_work(bucket, tmp_path):
    store = fill(volgrid.create(f"{bucket}/{tmp_path.name}"))
    store.rename("a", "c")
    store.remove("b/1/T1")
    assert store.select(site="A") == list(store) == ["c/1/T1", "c/1/mask"] and store["c/1/mask"].mask_of == "c/1/T1"
    race(store, 1)


@pytest.mark.parametrize("name", ["here/gone", "gone/gone"])
def test_a_file_that_another_writer_removed_is_not_found_by_any_request(bucket, tmp_path, name):
    storage = storage_at(f"{bucket}/{tmp_path.name}")
    storage.put("here/kept", b"x")
    storage.put(name, b"x")
    storage.delete(name)
    with pytest.raises(FileNotFoundError):
        storage.copy(name, "copy")
    with pytest.raises(FileNotFoundError), storage.ranges(name) as file:
        file.read(0, 1)
    storage.delete(name)
    assert storage.get(name) is None and storage.get("copy") is None


@pytest.mark.parametrize("drops", [2, 99])
def test_a_download_that_breaks_off_is_tried_again(drops, monkeypatch):
    class Dropping(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "10")
            self.send_header("ETag", "1")
            self.end_headers()
            self.wfile.write(b"0123456789"[: 4 if next(requests) < drops else 10])

    requests = count()
    with HTTPServer(("127.0.0.1", 0), Dropping) as server, ThreadPoolExecutor(1) as pool:
        use_endpoint(monkeypatch, server.server_port)
        for patience in ("PATIENCE_S", "FIRST_PATIENCE_S"):
            monkeypatch.setattr(outages, patience, 1 if drops > 2 else 60)
        pool.submit(server.serve_forever, 0.01)
        try:
            outcome = pytest.raises(OSError, match="tried again and again") if drops > 2 else nullcontext()
            with outcome, storage_at("s3://scans").ranges("x") as file:
                assert file.read(0, 10) == b"0123456789"
        finally:
            server.shutdown()


@pytest.mark.slow
def test_random_changes_agree_with_a_dictionary(bucket, tmp_path):
    Machine(f"{bucket}/{tmp_path.name}", tmp_path, 0).run(80)


def test_a_delete_that_is_applied_but_answered_with_an_error_leaves_no_voxels(url):
    """It is sent again, and the server then says that the condition fails."""
    store, failed = volgrid.open(url), []
    store.write("a/1/x", VOXELS + 1)

    def fail_once(request_dict, response, **_):
        if request_dict["url_path"].endswith("a/1/x/zarr.json") and not failed:
            failed.append(response[0].status_code)
            return 0  # seconds until the request is sent again

    events = s3.s3_client().meta.events
    events.register_first("needs-retry.s3.DeleteObject", fail_once)
    try:
        store.remove("a/1/x")
    finally:
        events.unregister("needs-retry.s3.DeleteObject", fail_once)
    assert failed == [204] and not storage_at(url).files("a/1/x")


def test_a_server_that_refuses_every_condition_is_named(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", "1")
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(200, b"old")

        def do_PUT(self):
            puts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")

        protocol_version, timeout = "HTTP/1.1", 0.5

    puts = []
    with HTTPServer(("127.0.0.1", 0), Refusing) as server, ThreadPoolExecutor(1) as pool:
        use_endpoint(monkeypatch, server.server_port)
        pool.submit(server.serve_forever, 0.01)
        try:
            with pytest.raises(OSError, match="honours If-Match"):
                storage_at("s3://scans").update("x", lambda old: b"new")
        finally:
            server.shutdown()
    assert len(puts) == 5


def test_a_write_whose_answer_is_lost_is_applied_once(url, monkeypatch):
    store, storage, client = volgrid.open(url), storage_at(url), s3.s3_client()
    store.annotate("a/1/x", [], name="old")
    put_object, to_lose = client.put_object, {"count", "zarr.json"}

    def losing(**request):
        answer = put_object(**request)
        if "IfMatch" in request and (name := request["Key"].rpartition("/")[2]) in to_lose:
            to_lose.remove(name)
            raise s3.botocore.exceptions.ConnectionClosedError(endpoint_url=url)
        return answer

    storage.put("count", b"1")
    monkeypatch.setattr(client, "put_object", losing)
    assert storage.update("count", lambda old: b"%d" % (int(old) + 1)) == storage.get("count") == b"2"
    store.rename("a/1/x:old", "new")
    assert list(store["a/1/x"].box_sets) == ["new"] and not to_lose
