"""A real S3 server behind a proxy that refuses, stalls and goes away."""

import multiprocessing
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise
from tests.store.proxy import Proxy, rounds
from tests.store.seaweed import BUCKET, free_ports, seaweed
from volgrid.store.check import check
from volgrid.store.listing import preloaded
from volgrid.store.storage import outages, s3

pytestmark = pytest.mark.slow

VOXELS = noise(shape=(32, 128, 128))
GRID = volgrid.Grid.unoriented(VOXELS.shape)


@pytest.fixture(scope="module")
def server_port(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


@pytest.fixture
def proxy(server_port, monkeypatch):
    made = Proxy(server_port)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{made.port()}")
    yield made
    made.close()


@pytest.fixture
def store(proxy, tmp_path):
    made = volgrid.create(f"{BUCKET}/{tmp_path.name}")
    made.write("a/1/x", VOXELS, grid=GRID, kind="image")
    proxy.taken()
    return made


def test_an_outage_is_waited_out_and_told_once(store, proxy, caplog):
    scan = store["a/1/x"]
    proxy.set(outage_s=outages.SILENCE_S + 4)
    np.testing.assert_array_equal(scan[...], VOXELS)
    waiting, back = caplog.messages
    assert waiting.startswith(f"Waiting for {store.url}") and back == f"{store.url} answers again."


def test_a_worker_that_starts_during_an_outage_waits_too(store, proxy):
    scan = store["a/1/x"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(volgrid.Grid.unoriented, [(1, 1, 1)])  # it has started, and has sent no request
        proxy.set(outage_s=outages.FIRST_PATIENCE_S + 6)
        np.testing.assert_array_equal(pool.apply_async(np.asarray, [scan]).get(60), VOXELS)


def test_an_outage_that_does_not_end_is_an_error_and_no_damage(store, proxy, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_S", 0.5)
    scan = store["a/1/x"]
    proxy.set(outage_s=600)
    with pytest.raises(OSError, match="tried again and again") as raised:
        scan[0]
    assert not isinstance(raised.value, volgrid.DamageError)
    proxy.set()
    np.testing.assert_array_equal(scan[0], VOXELS[0])


def test_reads_and_writes_go_on_while_a_tenth_of_the_requests_is_refused(store, proxy):
    proxy.set(refused_share=0.1)
    for number in range(3):
        store.write(f"b/{number}/x", VOXELS + number, grid=GRID, kind="image", meta={"number": number})
    known = preloaded(store)
    for number, session in enumerate(known.sessions("b")):
        np.testing.assert_array_equal(session["x"][...], VOXELS + number)
    assert number == 2 and not check(store).problems
    assert any(not request.bytes for request in proxy.taken())


@pytest.mark.parametrize("fault", [{"stalls": 2}, {"cuts": 3}])
def test_a_body_that_stops_is_requested_again(proxy, fault, monkeypatch, request):
    monkeypatch.setattr(s3, "STALL_S", 2)
    scan = request.getfixturevalue("store")["a/1/x"]
    proxy.taken()
    proxy.set(**fault)
    np.testing.assert_array_equal(scan[...], VOXELS)
    assert len(proxy.taken()) == 2 + sum(fault.values())


def test_a_wrong_key_is_sent_once(store, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OSError, match="AWS_SECRET_ACCESS_KEY"):
        store["a/1/x"]
    assert len(proxy.taken()) == 1


def test_an_address_that_never_answered_is_not_waited_for(server_port, monkeypatch, cli):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    outcome = cli("ls", f"{BUCKET}/never")
    assert outcome.status == 2 and "AWS_ENDPOINT_URL" in outcome.err


def test_ctrl_c_ends_a_process_that_waits(store, proxy):
    code = "import sys, volgrid; scan = volgrid.open(sys.argv[1])['a/1/x']; print(flush=True); input(); scan[...]"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code, store.url], **pipes) as child:
        child.stdout.readline()
        proxy.taken()
        proxy.set(outage_s=600)
        child.stdin.write(b"\n")
        child.stdin.flush()
        while not proxy.taken() and child.poll() is None:
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
        try:
            assert child.wait(30) == -signal.SIGINT
        finally:
            child.kill()


def test_a_read_takes_the_index_once_and_then_one_round(store, proxy):
    scan = store["a/1/x"]
    proxy.taken()
    scan[3:20, 10:100]
    assert rounds(proxy.taken()) == 2
    scan[25]
    assert len(proxy.taken()) == 1
