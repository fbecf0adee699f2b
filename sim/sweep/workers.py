"""Runs a sweep's points on this machine's cores or on a Dask cluster. Results come in any order."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, as_completed
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from hasi.errors import InputError
from sim.sweep.identity import simulator_digest
from sim.sweep.points import Point, PointRecord, Source, time_point

CONNECT_S = 10
FIRST_WORKER_S = 300  # a cluster that scales up from nothing may have to wait in a queue
RESUME = "The finished points are kept, and the same command resumes"

Results = Generator[tuple[int, PointRecord], None, None]  # closing it stops the workers

_source: Source  # of a local worker process


def run_locally(source: Source, points: Sequence[Point], jobs: int | None) -> Results:
    """Times the points in local processes, by default one for each core that this one may use."""
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor  # it needs no guard in the user's script

    jobs = min(jobs or cpu_count(), len(points))
    if jobs <= 1:
        yield from ((point.index, time_point(source, point)) for point in points)
        return
    payloads, (lifeline, held) = _pickled(points), Pipe(duplex=False)
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=(pickle.dumps(source), lifeline))
    try:
        for future in as_completed([pool.submit(_time_locally, payload) for payload in payloads]):
            yield future.result()
    except BrokenExecutor as error:
        raise InputError(f"a worker was killed; if for lack of memory, lower --jobs. {RESUME}") from error
    finally:
        pool.shutdown(kill_workers=True)
        held.close()
        lifeline.close()


def _start_worker(source: bytes, lifeline: Connection) -> None:
    """Sets up a worker.

    Only the parent holds the other end of `lifeline`, so even its `kill -9` ends this process.
    """
    global _source

    def follow_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _source = pickle.loads(source)


def _time_locally(payload: bytes) -> tuple[int, PointRecord]:
    point = pickle.loads(payload)
    return point.index, time_point(_source, point)


def run_on_cluster(source: Source, points: Sequence[Point], address: str) -> Results:
    """Times the points on a Dask cluster.

    The model travels through the scheduler once, so the workers need only this package.
    """
    try:
        import dask
        import distributed
    except ImportError as error:
        raise InputError("--cluster needs Dask: install the package with its 'cluster' extra") from error

    if not points:
        return
    payloads, simulator = _pickled(points), simulator_digest()
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PiB"}):
        try:
            _check_cluster(client)
            shared = client.submit(bytes, pickle.dumps(source), pure=False)
            futures = client.map(_time_remotely, payloads, source=shared, simulator=simulator, pure=False)
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except (distributed.KilledWorker, CancelledError, OSError) as error:
            raise InputError(f"the cluster at {address!r} failed: {error}\n{RESUME}") from error


def _check_cluster(client: Any) -> None:
    try:
        client.submit(simulator_digest, pure=False).result(FIRST_WORKER_S)
    except TimeoutError as error:
        raise InputError(f"no worker of the cluster was free for {FIRST_WORKER_S} seconds") from error
    except (ImportError, RuntimeError) as error:
        raise InputError(f"the cluster's scheduler and workers must have HASI installed: {error}") from error


def _time_remotely(payload: bytes, source: bytes, simulator: str) -> tuple[int, PointRecord]:
    if simulator_digest() != simulator:
        raise InputError(
            "a worker of the cluster has another version of HASI; install this one on all of them"
        )
    point = pickle.loads(payload)
    return point.index, time_point(pickle.loads(source), point)


def _pickled(points: Sequence[Point]) -> list[bytes]:
    with _by_value([point.design.grouping for point in points if callable(point.design.grouping)]):
        try:
            return [cloudpickle.dumps(point) for point in points]
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"the grouping function cannot be sent to workers: {error}") from error


@contextmanager
def _by_value(functions: list[Any]) -> Iterator[None]:
    """Sends the functions' code, where pickle would send the name of a module that only the user has."""
    homes = {getattr(getattr(function, "func", function), "__module__", None) for function in functions}
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in homes - registered if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
