"""Registration of the real FLAIR pair, and a second ingest of unchanged files."""

import subprocess
import sys
from itertools import count

import volgrid
from tests.ingest.real_pair import error_mm, write_manifest
from volgrid.ingest import ingest


def test_registering_the_flair_pair(shared_data, tmp_path, race, record):
    manifest, stores = write_manifest(shared_data, tmp_path), (tmp_path / str(number) for number in count())
    command = [sys.executable, "-m", "volgrid", "ingest", manifest, "--register", "--store"]
    seconds = race(lambda: subprocess.run([*command, next(stores)], check=True, capture_output=True), {}, rounds=2)
    record("FLAIR pair: the whole `ingest --register`", seconds["volgrid"], at_most=10, unit=" s")
    off = error_mm(shared_data, volgrid.open(tmp_path / "0"))
    record("FLAIR pair: from the authors' transform", off, at_most=0.5, unit=" mm")


def test_ingesting_unchanged_files(shared_data, tmp_path, race, record):
    folder, stores = shared_data / "scans/ms-longitudinal", (tmp_path / str(number) for number in count())
    ingest(folder, tmp_path / "full")
    seconds = race(lambda: ingest(folder, tmp_path / "full"), {"first": lambda: ingest(folder, next(stores))}, rounds=2)
    record("ingest again, against the first time", seconds["first"] / seconds["volgrid"], detail=seconds)
