"""Runs a Dask scheduler, or a host's Dask workers, with no unauthenticated port."""

import asyncio
import contextlib
import functools
import pickle
import secrets
import signal
import ssl
from collections.abc import Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed.http.routing import RoutingApplication
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from ..common.errors import InputError
from ..common.files import wrap_write_errors
from ..common.log import route_library_logs
from ..common.text import print_escaped
from ..fleet import security
from ..fleet.backends.dask_worker import ExecutorPlugin, compute_code_digest
from ..fleet.security import TLS_REQUIRED, format_address, is_loopback, load_security, parse_address
from ..measure.slots import Slot
from ..project.workspace import get_workspace_directory

_DASHBOARD_PORT = 8787
_CONNECT_SECONDS, _RETRY_SECONDS = 5, 1
# Dask's samplers wake many times a second, on cores that are timing benchmarks.
_DASK_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.comm.timeouts.connect": f"{_CONNECT_SECONDS}s",
}


class _WithoutHttp:
    """Dask serves its logs and metrics to anyone, even with the dashboard off."""

    def start_http_server(self, routes: Any, *_: Any, **__: Any) -> None:
        self.http_application = RoutingApplication(routes)
        self.http_server = HTTPServer(self.http_application)
        self.http_server.address, self.http_server.port = "", 0  # type: ignore[attr-defined]


class _Scheduler(_WithoutHttp, distributed.Scheduler):  # type: ignore[misc]
    """A scheduler that serves HTTP only if the dashboard is requested."""


class _Worker(_WithoutHttp, distributed.Worker):  # type: ignore[misc]
    """A worker without an HTTP port."""


def run_scheduler(address: str, dashboard: str | None, certificates: Path | None) -> None:
    tls = load_security("scheduler", address, certificates)
    dashboard_address = parse_address(dashboard, _DASHBOARD_PORT) if dashboard else None
    context: ssl.SSLContext | None = None
    if certificates and address.startswith("tcp://"):
        raise InputError(f"--listen {address}: would not check the certificates; use tls://")
    if address.startswith("tls://"):
        context = tls.get_listen_args("scheduler")["ssl_context"]
    elif dashboard_address and not is_loopback(dashboard_address[0]):
        raise InputError(f"--dashboard {dashboard}: {TLS_REQUIRED}")

    async def serve_scheduler() -> None:
        host, port = parse_address(address)
        listener = {"protocol": address.partition(":")[0], "host": host, "port": port}
        scheduler = _Scheduler(**listener, security=tls, dashboard=bool(dashboard_address))
        try:
            with _report_bind_errors(address):
                await scheduler
            if dashboard_address:
                with _report_bind_errors(f"--dashboard {dashboard}"):
                    scheduler.http_server.ssl_options = context
                    scheduler.http_server.listen(dashboard_address[1], dashboard_address[0])
                url = f"{'https' if context else 'http'}://{format_address(*dashboard_address)}"
                print_escaped(f"The dashboard is at {url}/status")
            print_escaped(f"The scheduler is at {scheduler.address}")
            await scheduler.finished()
        finally:
            await scheduler.close()

    _run_until_signal(serve_scheduler())


def run_workers(
    address: str, slots: Sequence[Slot], listen: str | None, certificates: Path | None
) -> None:
    tls, protocol = load_security("worker", address, certificates), address.partition(":")[0]
    host, port = parse_address(listen, 0) if listen else (None, 0)
    if protocol == "tcp" and not is_loopback(host := host or parse_address(address)[0]):
        raise InputError(f"--listen {listen}: {TLS_REQUIRED}")

    for index in range(len(slots)) if listen else ():
        with _report_bind_errors(f"--listen {listen}"):
            for bound in bind_sockets(port and port + index, host):
                bound.close()
    with wrap_write_errors(directory := get_workspace_directory()):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def serve_slot(index: int, slot: Slot) -> None:
        """A worker stops when it loses its scheduler, so start a new one each time."""
        # The cache suppresses consecutive duplicates.
        print_status = functools.lru_cache(1)(lambda text: print_escaped(f"{slot.label}: {text}"))
        while True:
            name = f"{slot.host}-{slot.device}-{secrets.token_hex(3)}"
            listener = {"protocol": protocol, "host": host, "port": port and port + index}
            worker = None
            try:
                await security.check_reachable(address, tls, "worker", _CONNECT_SECONDS)
                worker = _Worker(
                    address, name=name, security=tls, nthreads=1, memory_limit=0,
                    death_timeout=3 * _CONNECT_SECONDS, resources={slot.device: 1},
                    plugins=[ExecutorPlugin(pickle.dumps([slot]))], **listener,
                )  # fmt: skip
                await worker
                print_status(f"serving {address} as {slot.machine.name}")
                await worker.finished()
                print_status("lost the scheduler; trying again")
            except (OSError, RuntimeError, ValueError) as error:
                print_status(f"{address}: {security.explain_connection_error(error)}; trying again")
            finally:
                if worker:
                    await worker.close(timeout=2, executor_wait=False)
            await asyncio.sleep(_RETRY_SECONDS)

    async def serve_slots() -> None:
        await asyncio.gather(*(serve_slot(index, slot) for index, slot in enumerate(slots)))

    compute_code_digest()  # cached now, so that a later installation does not change it
    _run_until_signal(serve_slots())


@contextlib.contextmanager
def _report_bind_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise InputError(f"{address}: {getattr(cause, 'strerror', None) or cause}") from error


def _run_until_signal(service: Coroutine[None, None, None]) -> None:
    """Run until Ctrl-C, or until the system asks the process to stop."""

    async def run_service() -> None:
        task = asyncio.ensure_future(service)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    route_library_logs()
    with dask.config.set(_DASK_SETTINGS):
        asyncio.run(run_service())
