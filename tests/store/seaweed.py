"""A real SeaweedFS server on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.conftest import unavailable
from volgrid.store.storage import storage_at

BUCKET = "s3://scans"
TOOLS = Path(__file__).resolve().parents[2] / ".tools/bin"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def use_endpoint(patch, port):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    patch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):  # SeaweedFS takes these as its one user's
        patch.setenv(name, os.urandom(12).hex())


def wait_until_writable(server):
    """The first object makes the bucket."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return storage_at(BUCKET).put("ready", b"x")
        except OSError:
            assert server.poll() is None and time.monotonic() < deadline, "SeaweedFS did not start"
            time.sleep(0.2)


@contextmanager
def seaweed(folder):
    """Gives its port, which the environment names meanwhile. It has the bucket `BUCKET`."""
    if not (weed := shutil.which("weed") or shutil.which("weed", path=TOOLS)):
        unavailable("SeaweedFS's `weed` is neither on PATH nor in .tools/bin; .ci/run installs it")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=256", "-volume.max=40"]
    options += [
        "-master.peers=none",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3",
        "-filer.localSocket=filer",
    ]
    command = [weed, "server", f"-dir={folder}", *options, *(f"-{name}={port}" for name, port in ports.items())]
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        use_endpoint(patch, ports["s3.port"])
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until_writable(server)
            yield ports["s3.port"]
        finally:
            server.kill()
            server.wait()
