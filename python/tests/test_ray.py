import fcntl
import os
import signal
import threading
import time
from pathlib import Path

import polars
import pytest
import ray
import tracebraid
import tracebraid.ray
from ray.cluster_utils import Cluster

pytestmark = pytest.mark.filterwarnings("ignore::tracebraid.TraceWarning")


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.add_node(**node)
    cluster.wait_for_nodes()
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    assert len(ray.nodes()) == 2
    yield
    ray.shutdown()
    cluster.shutdown()


def assert_equals_one_machines(job, inputs):
    alone = tracebraid.load(Path(inputs).absolute())
    assert job.why().to_dict() == alone.why().to_dict()
    assert polars.DataFrame(job.events()).equals(polars.DataFrame(alone.events()))


def test_the_result_equals_one_machines():
    assert_equals_one_machines(tracebraid.ray.load("examples/paddle", "job", shards=3), "examples/paddle")


def test_a_worker_that_dies_midway_is_replaced():
    """While the test holds the export's lock, workers stop with their shards written and not yet in place."""
    os.mkdir("job")
    lock = Path("job/.tracebraid-lock").absolute()
    killed = []

    def kill_a_worker(held):
        with held:
            deadline = time.monotonic() + 120
            while not killed and time.monotonic() < deadline:
                time.sleep(0.1)
                for process in Path("/proc").glob("[0-9]*"):
                    if not killed and int(process.name) != os.getpid() and has_open(process, lock):
                        killed.append(int(process.name))
                        os.kill(killed[0], signal.SIGKILL)

    held = lock.open("w")
    fcntl.flock(held, fcntl.LOCK_EX)
    threading.Thread(target=kill_a_worker, args=[held]).start()
    job = tracebraid.ray.load("examples/kineto", "job")
    assert killed
    assert_equals_one_machines(job, "examples/kineto")


def has_open(process, path):
    try:
        return any(link.readlink() == path for link in (process / "fd").iterdir())
    except OSError:
        return False
