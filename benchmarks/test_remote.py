"""Slow storage: SeaweedFS on loopback, behind a proxy that adds 30 ms to a request and gives a connection 100 MB/s.

The server and the proxy share this machine's cores with the readers.
"""

import itertools
import os
import statistics
import subprocess
import sys
import time
from multiprocessing import get_context
from multiprocessing.managers import BaseManager

import numpy as np
import psutil
import pytest
import tensorstore
from scipy import ndimage
from torch.utils.data import DataLoader

import volgrid
from benchmarks.brain import brain_voxels
from tests.store.proxy import Proxy, rounds
from tests.store.seaweed import BUCKET, seaweed
from volgrid.background import overlapped
from volgrid.data import Augment, EpochSampler, PatchDataset, Recipe
from volgrid.ingest import ingest
from volgrid.report.viewer.viewer_site import ViewerSite
from volgrid.store import catalog
from volgrid.store.listing import describe_scans, preloaded
from volgrid.store.storage import local, storage_at

pytestmark = pytest.mark.headline

FAR = {"delay_s": 0.03, "bytes_per_s": 100e6}
# Rounds are counted with a longer delay, so that requests that are sent together overlap however busy the cores are.
VERY_FAR = {"delay_s": 1.0}
SEQUENCES, SIDE, BATCH, BRAINS = ["T1", "T2", "FLAIR"], 128, 2, 12


class _OwnProcess(BaseManager):
    """So that the proxy does not wait for the readers' interpreter."""


_OwnProcess.register("Proxy", Proxy)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as port, _OwnProcess(ctx=get_context("spawn")) as manager:
        made = manager.Proxy(port)
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{made.port()}"  # `seaweed` restores it
        yield made


def uploaded(folder, proxy):
    """As `aws s3 sync` would."""
    proxy.set()
    remote = storage_at(f"{BUCKET}/{folder.parent.name}")
    files = [path for path in folder.rglob("*") if path.is_file()]
    list(overlapped(lambda path: remote.put(path.relative_to(folder).as_posix(), path.read_bytes()), files, 8))
    return remote.url


def cloned(store, subject, count, *, with_voxels=True):
    """Further subjects that are like that one."""
    storage = store._storage
    for number in range(1, count):
        name = f"s{number:04}"
        for file in storage.files(subject):
            if file.endswith("zarr.json") and file.count("/") < 3:
                path = f"{store.url}/{name}/{file}"
                os.makedirs(os.path.dirname(path), exist_ok=True)  # noqa: PTH103, PTH120
                with open(path, "wb") as stream:  # noqa: PTH123
                    stream.write(storage.get(f"{subject}/{file}"))
            elif with_voxels:
                storage.copy(f"{subject}/{file}", f"{name}/{file}")
    catalog.rebuild(storage, 0)


@pytest.fixture(scope="module")
def brains(shared_data, proxy, tmp_path_factory):
    """The folder and the address of a store of brains with three sequences, a mask and a prediction."""
    folder, voxels = tmp_path_factory.mktemp("brains") / "store", brain_voxels(shared_data)
    store, grid = volgrid.create(folder), volgrid.Grid(voxels.shape, np.eye(4)[[2, 1, 0, 3]])
    for name, image in zip(SEQUENCES, (voxels, voxels[::-1], voxels[:, ::-1]), strict=True):
        store.write(f"s0000/1/{name}", image, grid=grid, kind="image")
    labels = np.digitize(ndimage.uniform_filter(voxels, 9), np.percentile(voxels, [80, 95])).astype(np.uint8)
    store.write("s0000/1/label", labels, grid=grid, kind="mask")
    cloned(store, "s0000", BRAINS)
    return folder, uploaded(folder, proxy)


def requests_of(proxy, work, conditions):
    proxy.set(**conditions)
    proxy.taken()
    start = time.perf_counter()
    work()
    return proxy.taken(), time.perf_counter() - start


def test_a_patch(brains, proxy, race, record):
    """Each is the first of its subject in this process, so the shards' indexes are fetched too."""
    folder, url = brains
    patches = PatchDataset(url, SEQUENCES, SIDE, patches=1)
    patches.set_epoch(0)
    local_patches = PatchDataset(folder, SEQUENCES, SIDE, patches=1)
    local_patches[0]  # compiles
    made = [requests_of(proxy, lambda at=at: patches[at], VERY_FAR)[0] for at in range(3)]
    record("a 3×128³ patch from S3: most requests", max(map(len, made)), at_most=16, unit="")
    record("a 3×128³ patch from S3: most rounds", max(map(rounds, made)), at_most=2, unit="")

    local_patches.set_epoch(0)
    starts = [local_patches[at]["start"].tolist() for at in range(BRAINS)]
    proxy.set()
    store = volgrid.open(url)
    arrays = [[store[f"{subject}/1/{name}"].url for name in SEQUENCES] for subject in store.subjects]
    opened = [
        [tensorstore.open({"driver": "zarr3", "kvstore": _kvstore(one)}).result() for one in own] for own in arrays
    ]
    ours, theirs = itertools.count(3), itertools.count(3)

    def read_with_tensorstore():
        at = next(theirs)
        region = tuple(slice(start, start + SIDE) for start in starts[at])
        return [future.result() for future in [array[region].read() for array in opened[at]]]

    proxy.set(**FAR)
    seconds = race(lambda: patches[next(ours)], {"tensorstore": read_with_tensorstore}, rounds=7)
    name = "a 3×128³ patch from S3: against tensorstore"
    record(name, seconds["tensorstore"] / seconds["volgrid"], detail=seconds)
    peers, _ = requests_of(proxy, read_with_tensorstore, FAR)
    record("a 3×128³ patch from S3: tensorstore's requests", len(peers), unit="")


def _kvstore(url):
    bucket, _, path = url.removeprefix("s3://").partition("/")
    place = {"bucket": bucket, "path": f"{path}/", "endpoint": os.environ["AWS_ENDPOINT_URL"]}
    return {"driver": "s3", "aws_region": "us-east-1", "aws_credentials": {"type": "environment"}, **place}


def test_reads_for_a_patch_from_a_folder(brains, record, monkeypatch):
    patches, reads, read = PatchDataset(brains[0], SEQUENCES, SIDE), [], local.OpenFile.read
    monkeypatch.setattr(local.OpenFile, "read", lambda *given: reads.append(given) or read(*given))
    counts = []
    for at in range(48):
        reads.clear()
        patches[at]
        counts.append(len(reads))
    record("a 3×128³ patch from a folder: most reads", max(counts), at_most=120, unit="")
    record("a 3×128³ patch from a folder: median reads", statistics.median(counts), at_most=90, unit="")


class Epochs:
    """A call runs the next epoch of augmented batches in 2 workers. All that are made give the same patches."""

    def __init__(self, store, monkeypatch, cache=None, *, shuffle=False):
        with monkeypatch.context() as patch:
            if cache:
                patch.setenv("VOLGRID_CACHE_DIR", str(cache))
            self.patches = PatchDataset(
                store, SEQUENCES, SIDE, mask="label", lesion_share=1 / 3, augment=Augment.nnunet(), patches=8
            )
            order = {"shuffle": True} if shuffle else {"sampler": EpochSampler(self.patches)}
            self._loader = DataLoader(self.patches, BATCH, num_workers=2, persistent_workers=True, **order)
            self._numbers = itertools.count()
            self()  # the workers start, with this environment

    def __call__(self):
        number = next(self._numbers)
        self.patches.set_epoch(number)
        for _ in self._loader:
            pass


def test_augmented_batches(brains, proxy, race, record, one_thread, monkeypatch, tmp_path):
    folder, url = brains
    proxy.set(**FAR)
    PatchDataset(folder, SEQUENCES, SIDE, mask="label", augment=Augment.nnunet(), patches=4)[0]
    ways = {
        "local": Epochs(folder, monkeypatch),
        "shuffle=True": Epochs(url, monkeypatch, shuffle=True),
        "cache": Epochs(url, monkeypatch, tmp_path / "cache"),
    }
    uncached = Epochs(url, monkeypatch)
    seconds = race(uncached, ways, rounds=3)
    name = "augmented batches from S3, 2 workers, as a share of the local rate"
    record(name, 100 * seconds["local"] / seconds["volgrid"], at_least=60, unit="%", detail=seconds)
    record(f"{name}: with shuffle=True", 100 * seconds["local"] / seconds["shuffle=True"], unit="%")
    record(f"{name}: with a filled cache", 100 * seconds["local"] / seconds["cache"], at_least=95, unit="%")
    requests, _ = requests_of(proxy, ways["cache"], FAR)
    record("an epoch with a filled cache: requests", len(requests), at_most=0, unit="")

    def serving_seconds():
        family = psutil.Process().children()
        servers = [one for one in family if "weed" in one.name() or "spawn_main" in " ".join(one.cmdline())]
        return sum(sum(one.cpu_times()[:2]) for one in servers)

    before = serving_seconds()
    psutil.cpu_percent()
    _, wall = requests_of(proxy, uncached, FAR)
    share = (serving_seconds() - before) / (wall * len(os.sched_getaffinity(0)))
    record("an epoch without a cache: the server's and the proxy's share of the cores", 100 * share, unit="%")
    record("an epoch without a cache: the cores are busy", psutil.cpu_percent(), unit="%")


@pytest.fixture(scope="module")
def thousand(proxy, tmp_path_factory):
    """The records of 1,000 subjects with two sequences and a mask. Listing them reads no voxel, so none is there."""
    folder = tmp_path_factory.mktemp("thousand") / "store"
    store, voxels = volgrid.create(folder), np.random.default_rng(0).integers(0, 999, (32, 64, 64), np.int16)
    grid = volgrid.Grid(voxels.shape, np.eye(4)[[2, 1, 0, 3]])
    for name in ("T1", "T2"):
        store.write(f"s0000/1/{name}", voxels, grid=grid, kind="image")
    store.write("s0000/1/label", voxels > 997, grid=grid)
    cloned(store, "s0000", 1000, with_voxels=False)
    return uploaded(folder, proxy)


def listed(url):
    store = preloaded(volgrid.open(url))
    assert len(describe_scans(store, list(store), [])) == 3000


@pytest.mark.parametrize(
    "name, work",
    [
        ("a dataset", lambda url: PatchDataset(url, ["T1", "T2"], 16, mask="label")),
        ("Recipe.fit", lambda url: Recipe.fit(url, ["T1", "T2"], mask="label", quiet=True)),
        ("ls", listed),
    ],
)
def test_a_thousand_subjects(thousand, name, work, proxy, record):
    requests, _ = requests_of(proxy, lambda: work(thousand), VERY_FAR)
    _, seconds = requests_of(proxy, lambda: work(thousand), FAR)
    detail = f"{len(requests)} requests, {seconds:.2f} s"
    record(f"{name} of 1,000 subjects on S3: rounds", rounds(requests), at_most=20, unit="", detail=detail)


def test_scoring(shared_data, proxy, race, record, tmp_path_factory):
    """The hippocampus cohort's masks, each against itself."""
    folder = tmp_path_factory.mktemp("scored") / "store"
    ingest(shared_data / "hippocampus/labelsTr", folder, kind="mask")
    url, name = uploaded(folder, proxy), next(iter(volgrid.open(folder))).rpartition("/")[2]

    def score(store):
        out = tmp_path_factory.mktemp("run") / "run"
        command = ["-m", "volgrid", "score", name, "--truth", name, "--suite", "masks", "--store", store, "--out", out]
        subprocess.run([sys.executable, *command], check=True, capture_output=True)

    proxy.set(**FAR)
    seconds = race(lambda: score(url), {"local": lambda: score(folder)}, rounds=1)
    name_of_figure = "`score` of 208 masks on S3, as a multiple of the local time"
    record(name_of_figure, seconds["volgrid"] / seconds["local"], detail=seconds)


def test_the_viewers_first_sagittal_slice(large_ct, proxy, record, tmp_path_factory):
    folder, voxels = tmp_path_factory.mktemp("ct") / "store", large_ct[0]
    store = volgrid.create(folder)
    store.write("s0000/1/CT", voxels, grid=volgrid.Grid(voxels.shape, np.eye(4)[[2, 1, 0, 3]]), modality="CT")
    cloned(store, "s0000", 3)
    url = uploaded(folder, proxy)

    def first_slice(site, subject):
        return site.get("slice", {"key": f"{subject}/1/CT", "axis": "2", "slice": "256"})

    first_slice(ViewerSite(folder), "s0000")  # compiles
    site = ViewerSite(url)
    runs = [requests_of(proxy, lambda one=one: first_slice(site, one), FAR) for one in volgrid.open(url).subjects]
    seconds = statistics.median(seconds for _, seconds in runs)
    name = "the viewer's first sagittal slice of a CT on S3"
    record(name, seconds, at_most=1, unit=" s", detail=f"{len(runs[0][0])} requests")
