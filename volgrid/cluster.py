"""Runs jobs on a Dask cluster, behind the standard executor interface."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from volgrid.errors import InputError, require


@contextmanager
def executor(address: str, *, timeout_s: float = 10) -> Iterator[Executor]:
    """An executor on the scheduler at `address`. Dask runs a job again if its worker dies, so jobs must bear that."""
    distributed = require("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=timeout_s, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler` and its workers with "
            "`dask worker ADDRESS`, and give an address such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=timeout_s)
        except TimeoutError:
            raise InputError(f"The scheduler at {address} has no worker. Run `dask worker {address}`.") from None
        with client.get_executor(pure=False) as pool:
            yield pool


def place_on_host() -> int:
    """In a job: this worker's number among the cluster's workers on the same machine, from 0."""
    distributed = require("distributed", "cluster")
    own = distributed.get_worker().address
    host = own.rpartition(":")[0]
    neighbours = [address for address in distributed.get_client().nthreads() if address.rpartition(":")[0] == host]
    return sorted(neighbours).index(own)
