"""Time and memory of whole processes at a usual size and at ten times that."""

import json
import os
import time

import pytest

from benchmarks.answers import drawn_items, write_inference
from benchmarks.brain import write_brain
from benchmarks.processes import VOLGRID, Process

LOAD = """
import volgrid
from torch.utils.data import DataLoader
for batch in DataLoader(volgrid.data.PatchDataset(sys.argv[1], ["T2"], 96, patches=32), batch_size=2):
    pass
"""
ITEMS = 41_307


@pytest.fixture
def grow(record):
    def run(name, *processes):
        figures = []
        for process in processes:
            start = time.perf_counter()
            process()
            figures.append((time.perf_counter() - start, process.megabytes))
        (seconds, memory), (more_seconds, more_memory) = figures
        record(f"{name}: time", more_seconds / seconds, at_most=10, detail=f"{seconds:.1f} s to {more_seconds:.1f} s")
        record(f"{name}: memory", more_memory / memory, detail=f"{memory:,.0f} MB to {more_memory:,.0f} MB")

    return run


def test_ingest_and_loader(shared_data, tmp_path, grow):
    brain, sizes = write_brain(shared_data, tmp_path / "brain.nii.gz"), (6, 60)
    for count in sizes:
        for subject in range(count):
            (folder := tmp_path / f"scans{count}/p{subject}").mkdir(parents=True)
            os.link(brain, folder / "T2.nii.gz")
    stores = {count: tmp_path / f"store{count}" for count in sizes}
    grow(
        "ingest, 6 to 60 brains",
        *(Process(VOLGRID, "ingest", tmp_path / f"scans{n}", "--store", stores[n]) for n in sizes),
    )
    Process(LOAD, stores[6])()  # compiles
    grow("an epoch, 6 to 60 brains", *(Process(LOAD, store) for store in stores.values()))


def test_score_and_report(shared_data, tmp_path, grow):
    results = json.loads(write_inference(tmp_path / "a.json", drawn_items(shared_data, ITEMS)).read_text())["results"]
    scores, reports = [], []
    for copies in (1, 10):
        with (answers := tmp_path / f"{copies}.jsonl").open("w") as file:
            for copy in range(copies):
                file.writelines(json.dumps(one | {"sample_id": f"{one['sample_id']}{copy}"}) + "\n" for one in results)
        scores.append(Process(VOLGRID, "score", answers, "--out", tmp_path / f"run{copies}"))
        reports.append(Process(VOLGRID, "report", tmp_path / f"run{copies}", "--out", tmp_path / "report.html"))
    scores[0]()  # compiles
    grow("score, 41,307 to 413,070 items", *scores)
    reports[0]()  # compiles
    grow("report, 41,307 to 413,070 items", *reports)
