"""What one more file costs each party to `apply --cluster`, on its way to Postgres."""

import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks import data, destinations
from tests.benchmarks.contenders import Reconciler
from tests.cluster.dask_servers import running_cluster
from tests.sources import servers
from tests.targets.postgres_server import running_postgres

FILES, FEW, ROWS_EACH = 8000, 4, 100
MEMORY = "memory"
_KEYS = {"access_key_id": "test", "secret_access_key": "dummy-secret", "region": "us-east-1"}


def _seconds(pids):
    """Of these processes and of all their children, living or not."""
    import psutil

    processes = [psutil.Process(pid) for pid in pids]
    return sum(sum(p.cpu_times()[:4]) for parent in processes for p in (parent, *parent.children(recursive=True)))


def _bucket(endpoint, files):
    from obstore.store import S3Store

    servers.make_bucket(endpoint, name := f"files-{files}")
    store = S3Store(name, endpoint=endpoint, client_options={"allow_http": True}, **_KEYS)
    for index in range(files):
        store.put(f"{index:06}.csv", (data.HEADER + "".join(data.rows(1 + index * ROWS_EACH, ROWS_EACH))).encode())
    return {"type": "s3", "bucket": name, "endpoint": endpoint, **_KEYS}


def costs_per_file(work):
    """In µs of processor time, and bytes of the coordinator's memory. What a few files cost is taken off."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers.moto(Path(scratch)) as (endpoint, _),
        running_postgres(durable=True) as postgres,
        running_cluster(Path(scratch, "cluster")) as cluster,
    ):
        cluster.add_workers(2, watched=False)
        parties = {
            "workers": [worker.pid for worker in cluster.workers],
            "Postgres": [postgres.pid],
            "scheduler": [cluster.scheduler.pid],
        }

        def spent(source, files):
            ours = Reconciler(work, source, destinations.Postgres(postgres))
            ours.afresh()
            before = {name: _seconds(pids) for name, pids in parties.items()}
            timing = ours.run("apply", "--auto-approve", "--cluster", cluster.address)
            used = {name: _seconds(pids) - before[name] for name, pids in parties.items()}
            assert ours.destination.count(ours.folder) == files * ROWS_EACH
            return used | {"coordinator": timing.processor_seconds, MEMORY: timing.megabytes}

        costs = {}
        for name, source_of in (
            ("a folder", partial(data.folder_of, work, rows_each=ROWS_EACH)),
            ("S3", partial(_bucket, endpoint)),
        ):
            few_files, many_files = source_of(FEW), source_of(FILES)
            # The first run has the workers import what they need.
            spent(few_files, FEW)
            few, many = spent(few_files, FEW), spent(many_files, FILES)
            costs[name] = {party: (many[party] - few[party]) / (FILES - FEW) * 1e6 for party in many}
    return costs
