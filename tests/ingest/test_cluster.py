import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster

import volgrid
from tests.ingest.files import head, noise, write_nifti
from volgrid.ingest import ingest
from volgrid.store.check import check

pytestmark = pytest.mark.slow


def test_a_cluster_that_loses_a_worker_makes_the_same_store(tmp_path, cli):
    for subject in range(24):
        write_nifti(tmp_path / f"in/s{subject}/1/T1.nii.gz", noise(subject, (20, 64, 64)) if subject else head())
    write_nifti(tmp_path / "in/s0/2/T1.nii.gz", head(), np.eye(4) + 3 * np.eye(4, k=3))
    (tmp_path / "in/s1/1/bad.nii").write_text("not a scan")
    alone = ingest(tmp_path / "in", tmp_path / "alone", register=True)

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, local_directory=tmp_path) as cluster, Client(cluster) as client:
        victim, pid = min(client.run(os.getpid).items())

        def kill_midway(done, total):
            if (done, total) == (6, 26):
                os.kill(pid, signal.SIGKILL)

        address = cluster.scheduler_address
        report = ingest(tmp_path / "in", tmp_path / "store", register=True, cluster=address, progress=kill_midway)
        assert victim not in client.nthreads()
        assert "25 unchanged" in cli("ingest", tmp_path / "in", "--store", tmp_path / "store", "--cluster", address).out

    assert (report.stored, report.failed) == (alone.stored, alone.failed) and len(report.failed) == 1
    store = volgrid.open(tmp_path / "store")
    for key, want in volgrid.open(tmp_path / "alone").items():
        assert store[key].registration == want.registration
        np.testing.assert_array_equal(store[key][...], want[...])
        np.testing.assert_array_equal(store[key].aligned[...], want.aligned[...])
    assert len(store) == 25 and not check(store).problems
