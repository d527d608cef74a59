"""Runs the only executor in the coordinator's thread, so nothing else runs while it measures."""

from operator import methodcaller
from typing import Self

from ...common.errors import DeviceLostError, WorkError
from ...measure.slots import Slot
from ..executor import DeviceExecutor, ExecutorObserver
from . import Backend, Endpoint, EventSink, Request


class InlineBackend(Backend):
    """The backend for one device. It also implements `Connection`."""

    is_inline = True

    def __init__(self, slot: Slot) -> None:
        self._slot, self.machines = slot, [slot.machine.name]

    def list_endpoints(self) -> list[Endpoint]:
        return [Endpoint("", self._slot)]

    def connect(self, endpoint: Endpoint, sink: EventSink, observer: ExecutorObserver) -> Self:
        self._executor, self._sink = DeviceExecutor(observer), sink
        return self

    def submit(self, request: Request) -> None:
        try:
            result = request.call(self._executor)
        except (WorkError, DeviceLostError) as error:
            result = error
        self._sink(methodcaller("on_request_finished", result))

    def close(self) -> None:
        pass
