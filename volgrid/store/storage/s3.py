"""A store's bytes on S3-compatible storage, through boto3, which unlike the Rust clients works after a fork."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from http import HTTPStatus
from typing import Any, TypeVar

from volgrid.errors import require
from volgrid.store.storage import costs
from volgrid.store.storage.outages import Outages

boto3 = require("boto3", "s3")
botocore = require("botocore", "s3")
urllib3 = require("urllib3", "s3")

STALL_S = 10.0  # without a byte, after which a request is sent again
_MOST_REFUSALS = 5
_MOST_RACES = 200
_BROKEN_CONNECTIONS = (
    botocore.exceptions.ConnectionError,
    botocore.exceptions.HTTPClientError,
    botocore.exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)
_TIMEOUTS = (botocore.exceptions.ReadTimeoutError, botocore.exceptions.ConnectTimeoutError)
_BUSY = (408, 429, 500, 502, 503, 504)
_NOT_FOUND = ("NoSuchKey", "404")  # the answer to a HEAD request has no body, and so only a number
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_CHECK_SETTINGS = "Check the bucket, AWS_ENDPOINT_URL, and AWS_PROFILE or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

T = TypeVar("T")
Settings = tuple[tuple[str, str], ...]

_client_locks = defaultdict[int, threading.Lock](threading.Lock)


def s3_client() -> Any:
    """One for each process, since a forked child cannot use its parent's connections."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _client_locks[os.getpid()]:  # or each of a worker's first requests would make its own
        return _new_client(os.getpid(), settings)


@cache
def _new_client(process: int, settings: Settings) -> Any:
    config = botocore.config.Config(
        max_pool_connections=2 * costs.S3.at_once,
        connect_timeout=STALL_S,
        read_timeout=STALL_S,
        retries={"mode": "standard", "total_max_attempts": 1},  # its retries leave out a body that stops on its way
        request_checksum_calculation="when_required",  # not every server knows the newer checksums
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)


@cache
def _outages(url: str) -> Outages:
    return Outages(url, _passing_cause)


def _passing_cause(error: BaseException) -> str | None:
    if isinstance(error, botocore.exceptions.ClientError):
        is_busy = _status(error) in _BUSY or _code(error) == "RequestTimeout"
        return f"the server answers with the status {_status(error)}" if is_busy else None
    if isinstance(error, _TIMEOUTS):
        return f"nothing came for {STALL_S:.0f} s"
    return "the connection fails" if isinstance(error, _BROKEN_CONNECTIONS) else None


def _status(error: Any) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _code(error: BaseException) -> str | None:
    return (getattr(error, "response", None) or {}).get("Error", {}).get("Code")


class _S3Object:
    def __init__(self, request: Callable[[Callable[[Any], bytes]], bytes], place: dict[str, str]) -> None:
        self._request = request
        self._place = place

    def read(self, start: int, length: int) -> bytes:
        def download(client: Any) -> bytes:
            try:
                return client.get_object(**self._place, Range=f"bytes={start}-{start + length - 1}")["Body"].read()
            except botocore.exceptions.ClientError as error:
                if _status(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the object ends before `start`
                    return b""
                raise

        return self._request(download)


class S3Storage:
    costs = costs.S3

    def __init__(self, url: str) -> None:
        self.url = self.real_url = url
        self._bucket, _, self._prefix = f"{url}/".removeprefix("s3://").partition("/")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker that starts during an outage waits too, since the process that sent this has opened the store."""
        vars(self).update(state)
        _outages(self.url).has_answered = True

    def get(self, name: str) -> bytes | None:
        return self._versioned(name)[0]

    def ranges(self, name: str) -> AbstractContextManager[_S3Object]:
        return nullcontext(_S3Object(self._request, self._place(name)))

    def put(self, name: str, *parts: bytes) -> None:
        self._call("put_object", name, Body=b"".join(parts))

    def copy(self, name: str, new_name: str) -> None:
        try:
            self._call("copy_object", new_name, CopySource=self._place(name))
        except OSError:
            # Servers differ in their code for a missing source (SeaweedFS says InvalidArgument), so ask for it.
            self._call("head_object", name)
            raise

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        """A conditional write, tried again whenever another writer got there first."""
        tags = list[str | None]()
        while len(tags) < _MOST_RACES:
            old, tag = self._versioned(name)
            refusals = tags.count(tag)
            if refusals == _MOST_REFUSALS:
                raise OSError(
                    f"{self.url}/{name}: the server refused {refusals} conditional writes, though the file had not "
                    "changed. A store needs a server that honours If-Match and If-None-Match."
                )
            time.sleep(0.05 * refusals)
            tags.append(tag)
            new = change(old)
            if new == old:
                return new
            condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
            with suppress(FileExistsError, FileNotFoundError):
                if new is None:
                    self._call("delete_object", name, **condition)
                else:
                    self._put_if(name, new, condition)
                return new
        raise OSError(f"{self.url}/{name}: other writers changed it {_MOST_RACES} times in a row. Use fewer writers.")

    def folders(self, folder: str) -> list[str]:
        return [item["Prefix"].split("/")[-2] for item in self._listed(folder, "CommonPrefixes", Delimiter="/")]

    def files(self, folder: str) -> dict[str, float]:
        top = f"{self._prefix}{folder}/"
        listed = self._listed(folder, "Contents")
        return {item["Key"].removeprefix(top): item["LastModified"].timestamp() for item in listed}

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("delete_object", name)

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _put_if(self, name: str, content: bytes, condition: dict[str, str]) -> None:
        """Raises FileExistsError if another writer came first."""
        sendings = 0

        def send(client: Any) -> None:
            nonlocal sendings
            sendings += 1
            client.put_object(**self._place(name), Body=content, **condition)

        try:
            self._request(send)
        except FileExistsError:
            # If only the answer to a write was lost, its repetition is refused because of that write itself.
            if sendings == 1 or self.get(name) != content:
                raise

    def _listed(self, folder: str, field: str, **options: str) -> list[Any]:
        """Page by page, so that a refusal costs one page and not the whole listing."""
        options |= {"Bucket": self._bucket, "Prefix": self._prefix + (folder and f"{folder}/")}
        items = []
        while True:
            page = self._request(lambda client: client.list_objects_v2(**options))
            items += page.get(field, ())
            if not page.get("IsTruncated"):
                return items
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _versioned(self, name: str) -> tuple[bytes | None, str | None]:
        def download(client: Any) -> tuple[bytes, str]:
            found = client.get_object(**self._place(name))
            return found["Body"].read(), found["ETag"]

        with suppress(FileNotFoundError):
            return self._request(download)
        return None, None

    def _call(self, operation: str, name: str, **options: Any) -> None:
        self._request(lambda client: getattr(client, operation)(**self._place(name), **options))

    def _request(self, send: Callable[[Any], T]) -> T:
        """`send` is given the client, and may be called again."""
        try:
            return _outages(self.url).wait_out(lambda: send(s3_client()))
        except (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError, *_BROKEN_CONNECTIONS) as error:
            if _code(error) in _NOT_FOUND:
                raise FileNotFoundError(self.url) from error
            if _code(error) in _LOST_RACE:
                raise FileExistsError(self.url) from error
            advice = _CHECK_SETTINGS
            if _passing_cause(error):
                advice = "It was tried again and again. Check the network and AWS_ENDPOINT_URL, and run this again"
            raise OSError(f"{self.url}: {str(error).rstrip('.')}. {advice}.") from error
