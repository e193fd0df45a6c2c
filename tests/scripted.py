"""A chat server on loopback that replies as a test tells it to."""

import base64
import io
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
from PIL import Image

from volgrid.asking import Server


class Raw(NamedTuple):
    status: int
    body: object = ""
    headers: tuple = (("retry-after-ms", "1"),)


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return Raw(200, {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 3}})


class Sent(NamedTuple):
    body: dict
    headers: dict

    @property
    def parts(self):
        content = self.body["messages"][-1]["content"]
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def system(self):
        return self.body["messages"][0]["content"]

    @property
    def text(self):
        return "\n".join(part["text"] for part in self.parts if part["type"] == "text")

    @property
    def material(self):
        return json.loads(self.text)

    @property
    def files(self):
        urls = [part["image_url"]["url"] for part in self.parts if part["type"] == "image_url"]
        return [base64.b64decode(url.partition(",")[2]) for url in urls]

    @property
    def images(self):
        return [np.asarray(Image.open(io.BytesIO(data))) for data in self.files]


class Scripted(ThreadingHTTPServer):
    """`reply(sent)` gives a text, a dict to send as JSON text, or a `Raw` response."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.sent, self.reply = f"http://127.0.0.1:{self.server_port}/v1", [], lambda sent: "A"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server(self, model="scripted", **settings):
        return Server(self.url, model, **settings)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/chat/completions"
        sent = Sent(json.loads(self.rfile.read(int(self.headers["content-length"]))), dict(self.headers))
        self.server.sent.append(sent)
        reply = self.server.reply(sent)
        if not isinstance(reply, Raw):
            reply = completion(json.dumps(reply) if isinstance(reply, dict) else reply)
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for header in (*reply.headers, ("content-type", "application/json"), ("content-length", len(data))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def by_id(run, column):
    return dict(run.items.select("item_id", column).rows())
