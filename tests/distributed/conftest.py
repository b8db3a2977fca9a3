import os
from unittest import mock

import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def cluster_client():
    """Two worker processes on loopback. Only tests that ask for `client` use them."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        mock.patch.dict(os.environ),  # in which a cluster leaves its limits on threads
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)
    with cluster_client.as_current():
        yield cluster_client
