"""The Dask worker's side of the Dask backend.

A task passes its request to an executor process. So a benchmark cannot crash the worker, and
cancelling the task can kill the benchmark.
"""

import asyncio
import functools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed.utils import sync

from ...common.files import compute_digest
from ..executor import ExecutorLostError
from .child import encode_result
from .subprocess import ExecutorProcess

_LIST_SLOTS = """
import pickle, sys
from slipstream.measure.slots import find_slots
sys.stdout.buffer.write(pickle.dumps(find_slots(None, int(sys.argv[1]))))
"""


class ExecutorPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Owns a worker's executor processes, each under the key of the task that started it.

    Dask releases that key when the client cancels it, disconnects or dies, and the process stops.
    """

    name = "slipstream"

    def __init__(self, pickled_slots: bytes | None = None) -> None:
        self.pickled_slots = pickled_slots  # set by `slipstream worker`
        self.processes: dict[str, ExecutorProcess] = {}
        self.shutdowns = weakref.WeakValueDictionary[str, threading.Thread]()

    def transition(self, key: str, start: str, finish: str, **_: Any) -> None:
        if finish in ("cancelled", "released", "error") and key in self.processes:
            self.shutdowns[key] = self.processes.pop(key).start_shutdown()

    async def teardown(self, worker: Any) -> None:
        await self.stop_executors([*self.processes, *self.shutdowns])

    async def stop_executors(self, keys: list[str]) -> None:
        """Stop these executors, or wait for the shutdown that a released key has started."""
        for key in keys:
            self.transition(key, "memory", "released")
        for thread in filter(None, map(self.shutdowns.get, keys)):
            await asyncio.to_thread(thread.join)


@functools.cache
def compute_code_digest() -> str:
    """Identify Slipstream's source. The version number does not change with every commit."""
    root = Path(__file__).parents[2]
    sources = {str(path.relative_to(root)): path.read_text("utf-8") for path in root.rglob("*.py")}
    return compute_digest(sources)


async def register_worker(gpus_per_job: int, code_digest: str, dask_worker: Any) -> bytes:
    """Install the plugin, declare each device as a Dask resource, and return the pickled slots."""
    if code_digest != compute_code_digest():
        raise RuntimeError("its Slipstream differs from this one; install the same on all hosts")
    if ExecutorPlugin.name not in dask_worker.plugins:
        await dask_worker.plugin_add(ExecutorPlugin())
    if not (slots := dask_worker.plugins[ExecutorPlugin.name].pickled_slots):
        # In a subprocess, since initializing CUDA here could break the cluster's other tasks.
        command = [sys.executable, "-P", "-c", _LIST_SLOTS, str(gpus_per_job)]
        process = await asyncio.to_thread(subprocess.run, command, capture_output=True)
        if process.returncode:
            raise RuntimeError(process.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        slots = process.stdout
    await dask_worker.set_resources(**{slot.device: 1 for slot in pickle.loads(slots)})
    return slots  # type: ignore[no-any-return]


def run_request(
    topic: str, executor_key: str, is_first: bool, request: bytes, timeout: float, log_level: int
) -> None:
    """The Dask task of every request. It publishes the executor's events under `topic`."""
    worker = distributed.get_worker()
    plugin = worker.plugins[ExecutorPlugin.name]

    async def start_process() -> None:
        # On the worker's event loop, so that no cancellation falls between the check and the start.
        if worker.state.tasks[executor_key].state in ("executing", "long-running"):
            variables = _get_variables(worker)
            plugin.processes[executor_key] = ExecutorProcess(timeout, log_level, variables)

    def publish_events(events: list[bytes]) -> None:
        try:  # unlike `worker.log_event`, this waits until the scheduler has the events
            message = {"topic": topic, "msg": [executor_key, events]}
            sync(worker.loop, worker.scheduler.log_event, callback_timeout=timeout, **message)
        except OSError as error:
            raise ExecutorLostError("the scheduler is unreachable") from error

    distributed.secede()  # other clients' tasks must not wait for this thread
    if is_first:
        sync(worker.loop, start_process)
    process = plugin.processes[executor_key]
    try:
        process.run_request(request, publish_events)
    except ExecutorLostError as error:  # the client gets this event if the network recovers
        process.start_shutdown()
        worker.log_event(topic, [executor_key, [encode_result(error)]])


async def stop_executors(executor_keys: list[str], dask_worker: Any) -> None:
    await dask_worker.plugins[ExecutorPlugin.name].stop_executors(executor_keys)


def _get_variables(worker: Any) -> dict[str, str]:
    """Leave out what Dask's nanny sets: one BLAS thread, another malloc, and a fixed hash seed."""
    defaults = {"PYTHONHASHSEED": 6640, **dask.config.get("distributed.nanny.pre-spawn-environ")}
    added = {(name, str(value)) for name, value in defaults.items() if worker.nanny}
    return dict(variable for variable in os.environ.items() if variable not in added)
