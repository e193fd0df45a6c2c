"""A store's bytes on S3-compatible storage, through boto3, which unlike the Rust clients works after a fork."""

import os
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from volgrid.errors import DamageError, require

boto3 = require("boto3", "s3")
botocore = require("botocore", "s3")

_JOIN_GAP_BYTES = 16 << 10  # ranges this close share a request
_REQUESTS_AT_ONCE = 16
_ATTEMPTS = 5
_MOST_RACES = 200
_DROPPED = (
    botocore.exceptions.HTTPClientError,
    botocore.exceptions.IncompleteReadError,
    require("urllib3", "s3").exceptions.HTTPError,
)
_NOT_FOUND = ("NoSuchKey", "404")  # the answer to a HEAD request has no body, and so only a number
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")


@cache
def _client(process: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """One for each process, since a forked child cannot use its parent's connections."""
    config = botocore.config.Config(
        max_pool_connections=4 * _REQUESTS_AT_ONCE,
        retries={"mode": "standard"},
        request_checksum_calculation="when_required",  # not every server knows the newer checksums
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)


class _S3Object:
    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch = fetch

    def read(self, starts: Sequence[int], lengths: Sequence[int]) -> Iterable[bytes]:
        firsts, ends = list[int](), list[int]()
        for start, length in sorted(zip(starts, lengths, strict=True)):
            if ends and start <= ends[-1] + _JOIN_GAP_BYTES:
                ends[-1] = max(ends[-1], start + length)
            else:
                firsts.append(start)
                ends.append(start + length)
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:  # no thread outlives the read
            spans = list(pool.map(self._fetch, firsts, ends))
        for start, length in zip(starts, lengths, strict=True):
            at = bisect_right(firsts, start) - 1
            yield spans[at][start - firsts[at] : start - firsts[at] + length]


class S3Storage:
    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket, _, self._prefix = f"{url}/".removeprefix("s3://").partition("/")

    def get(self, name: str) -> bytes | None:
        return self._versioned(name)[0]

    def ranges(self, name: str) -> AbstractContextManager[_S3Object]:
        def fetch(start: int, end: int) -> bytes:
            return self._download(name, Range=f"bytes={start}-{end - 1}")[0]

        return nullcontext(_S3Object(fetch))

    def put(self, name: str, *parts: bytes) -> None:
        with self._connection() as client:
            client.put_object(**self._place(name), Body=b"".join(parts))

    def copy(self, name: str, new_name: str) -> None:
        with self._connection() as client:
            try:
                client.copy_object(**self._place(new_name), CopySource=self._place(name))
            except botocore.exceptions.ClientError:
                # Servers differ in their code for a missing source (SeaweedFS says InvalidArgument), so ask for it.
                client.head_object(**self._place(name))
                raise

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        """A conditional write, tried again whenever another writer got there first."""
        tags = list[str | None]()
        while len(tags) < _MOST_RACES:
            old, tag = self._versioned(name)
            if (refusals := tags.count(tag)) == _ATTEMPTS:
                raise OSError(
                    f"{self.url}/{name}: the server refused {_ATTEMPTS} conditional writes, though the file had not "
                    "changed. A store needs a server that honours If-Match and If-None-Match."
                )
            time.sleep(0.05 * refusals)
            tags.append(tag)
            if (new := change(old)) == old:
                return new
            condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
            with suppress(FileExistsError, FileNotFoundError), self._connection() as client:
                if new is None:
                    client.delete_object(**self._place(name), **condition)
                else:
                    client.put_object(**self._place(name), Body=new, **condition)
                return new
        raise OSError(f"{self.url}/{name}: other writers changed it {_MOST_RACES} times in a row. Use fewer writers.")

    def folders(self, folder: str) -> list[str]:
        return [item["Prefix"].split("/")[-2] for item in self._listed(folder, "CommonPrefixes", Delimiter="/")]

    def files(self, folder: str) -> dict[str, float]:
        top, listed = f"{self._prefix}{folder}/", self._listed(folder, "Contents")
        return {item["Key"].removeprefix(top): item["LastModified"].timestamp() for item in listed}

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._connection() as client:
            client.delete_object(**self._place(name))

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _listed(self, folder: str, field: str, **options: str) -> list[Any]:
        prefix = self._prefix + (folder and f"{folder}/")
        with self._connection() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix, **options)
            return [item for page in pages for item in page.get(field, ())]

    def _versioned(self, name: str) -> tuple[bytes | None, str | None]:
        with suppress(FileNotFoundError):
            return self._download(name)
        return None, None

    def _download(self, name: str, **options: str) -> tuple[bytes, str]:
        """boto3 tries a request again, but not a body that stops on its way."""
        with self._connection() as client:
            for attempt in range(1, _ATTEMPTS + 1):
                found = client.get_object(**self._place(name), **options)
                with suppress(*_DROPPED):
                    return found["Body"].read(), found["ETag"]
                time.sleep(0.05 * attempt)
        raise OSError(f"{self.url}/{name}: the download broke off {_ATTEMPTS} times. Check the network, and try again.")

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
        try:
            yield _client(os.getpid(), settings)
        except (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError) as error:
            code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
            if code in _NOT_FOUND:
                raise FileNotFoundError(self.url) from error
            if code in _LOST_RACE:
                raise FileExistsError(self.url) from error
            if code == "InvalidRange":
                raise DamageError("it is cut off") from error
            raise OSError(
                f"{self.url}: {str(error).rstrip('.')}. Check the bucket, AWS_ENDPOINT_URL, and AWS_PROFILE or "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from error
