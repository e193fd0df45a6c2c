"""A store's bytes on S3-compatible storage, through obstore. It is set up by the usual AWS_* variables."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from volgrid.errors import DamageError, require

obstore = require("obstore", "s3")

_JOIN_GAP_BYTES = 16 << 10  # ranges this close share a request


@cache
def _client(url: str, process: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """One for each process, since a forked child cannot use its parent's connections."""
    return obstore.store.from_url(url, retry_config={"max_retries": 5})


@contextmanager
def _connection(url: str) -> Iterator[Any]:
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    try:
        yield _client(url, os.getpid(), settings)
    except (obstore.exceptions.PreconditionError, obstore.exceptions.AlreadyExistsError) as error:
        raise FileExistsError(url) from error
    except obstore.exceptions.BaseError as error:
        fault = str(error).partition("\n")[0]
        if "416" in fault or "Range" in fault:
            raise DamageError("it is cut off") from error
        raise OSError(
            f"{url}: {fault}. Check the bucket, AWS_ENDPOINT_URL (with AWS_ALLOW_HTTP=true for http://), "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from error


class _Object:
    def __init__(self, url: str, name: str) -> None:
        self._url, self._name = url, name

    def read(self, starts: Sequence[int], lengths: Sequence[int]) -> Iterable[bytes]:
        with _connection(self._url) as client:
            return map(bytes, client.get_ranges(self._name, starts=starts, lengths=lengths, coalesce=_JOIN_GAP_BYTES))


class S3Storage:
    def __init__(self, url: str) -> None:
        self.url = url

    def get(self, name: str) -> bytes | None:
        return self._versioned(name)[0]

    def ranges(self, name: str) -> AbstractContextManager[_Object]:
        return nullcontext(_Object(self.url, name))

    def put(self, name: str, content: bytes) -> None:
        with _connection(self.url) as client:
            client.put(name, content, use_multipart=False)

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """A conditional write, tried again whenever another writer got there first."""
        while True:
            old, tag = self._versioned(name)
            if (new := change(old)) == old:
                return new
            with suppress(FileExistsError), _connection(self.url) as client:
                client.put(name, new, mode="create" if old is None else {"e_tag": tag})
                return new

    def folders(self, folder: str) -> list[str]:
        with _connection(self.url) as client:
            prefixes = client.list_with_delimiter(folder or None)["common_prefixes"]
        return [prefix.rpartition("/")[2] for prefix in prefixes]

    def files(self, folder: str) -> dict[str, float]:
        with _connection(self.url) as client:
            listed = client.list(folder).collect()
        return {item["path"].removeprefix(f"{folder}/"): item["last_modified"].timestamp() for item in listed}

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), _connection(self.url) as client:
            client.delete(name)

    def _versioned(self, name: str) -> tuple[bytes | None, str | None]:
        with suppress(FileNotFoundError), _connection(self.url) as client:
            found = client.get(name)
            tag = found.meta["e_tag"]
            return bytes(found.bytes()), tag
        return None, None
