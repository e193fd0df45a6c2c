"""`ask` and the judge against `transformers serve`, running a small vision model on loopback."""

import http.client
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import volgrid
from tests.scripted import read_lines, write_lines

pytestmark = [pytest.mark.torch, pytest.mark.slow]

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        MODEL,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with (
        (tmp_path / "server.log").open("w") as log,
        subprocess.Popen([*command, "--device", "cpu", "--dtype", "float32"], stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_up(port):
                assert server.poll() is None, (tmp_path / "server.log").read_text()[-2000:]
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _is_up(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


def test_a_real_model_sees_the_image_and_its_ramblings_are_no_verdict(url, tmp_path):
    Image.fromarray(np.full((16, 128, 3), (255, 0, 0), np.uint8)).save(tmp_path / "a.png")
    item = {
        "item_id": "a",
        "image": "a.png",
        "question": "What colour is the image?",
        "reference": "green",
        "reasoning_type": "identification",
    }
    items, server = (
        write_lines(tmp_path / "items.jsonl", [item]),
        volgrid.Server(url, MODEL, max_tokens=8, concurrency=1),
    )
    assert volgrid.ask(items, tmp_path / "answers.jsonl", server).failures == []
    [answer] = read_lines(tmp_path / "answers.jsonl")
    assert "red" in answer["output"].lower()
    assert answer["prompt_tokens"] > 64
    run = volgrid.score(tmp_path / "answers.jsonl", tmp_path / "run", truth=items, judge=server)
    assert (run.summary["judge"]["calls"], run.summary["judge"]["ungraded"]) == (2, 1)
    assert "not a verdict" in run.items["judge_error"][0]
