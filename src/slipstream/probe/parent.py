"""The probe's main process. It measures nothing itself, and forks one worker at a time."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import inspect
import os
import random
import signal
import socket
import sys
import threading

from asv_runner._aux import update_sys_path

from . import cuda, suite_access, threads
from .channel import Channel, Message
from .request_handler import RequestHandler

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, suite_directory: str) -> None:
    _set_parent_death_signal()
    threads.become_subreaper()
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    update_sys_path(suite_directory)
    suite_access.watch_commit_variable()
    handler = RequestHandler(suite_directory)
    with contextlib.suppress(EOFError):
        while True:
            request = channel.receive_message()
            if request["action"] == "preload":
                channel.send_message(_preload_module(handler, request))
            elif request["action"] == "fork":
                exit_status = _run_forked(handler, channel, request["directory"])
                channel.send_message({"exited": exit_status})
            # Any other request was for a worker that has died.
    atexit._run_exitfuncs()
    os._exit(0)  # interpreter finalization would take as long as a round's samples


def _preload_module(handler: RequestHandler, request: Message) -> Message:
    """Import a module of the suite, and report whether a fork still behaves as a new process."""
    descriptors = _list_proc_directory("/proc/self/fd")
    reply = handler.handle_request({**request, "action": "load"})
    inspect.getsource(_list_proc_directory)  # compiles the tokenizer once, not in each fork
    # BLAS libraries stop their threads when the process forks. Any thread that remains is a risk.
    if threading.active_count() == 1 and not cuda.is_initialised():
        child_pid = os.fork()
        if child_pid == 0:
            os._exit(0)
        os.waitpid(child_pid, 0)
    is_safe = len(_list_proc_directory("/proc/self/task")) == 1 and not cuda.is_initialised()
    # Forks would share the offset of an open file, and miss files created in this directory.
    is_safe = is_safe and _list_proc_directory("/proc/self/fd") == descriptors and not os.listdir()
    return {**reply, "can_fork": is_safe}


def _run_forked(handler: RequestHandler, channel: Channel, directory: str) -> int:
    """Return the worker's exit status, or minus the signal that ended it."""
    random_state = random.getstate()
    child_pid = os.fork()
    if child_pid == 0:
        try:
            os.setpgid(0, 0)
            _set_parent_death_signal()
            os.chdir(directory)
            random.setstate(random_state)  # forking reseeds it, which would undo the suite's seed
            atexit._clear()  # the parent runs the exit handlers that it registered
            channel.send_message({"pid": os.getpid()})
            handler.serve_requests(channel)
            atexit._run_exitfuncs()
        finally:
            os._exit(0)
    pid = status = 0
    while pid != child_pid:  # the others are orphans that this process has adopted
        pid, status = os.wait()
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _list_proc_directory(directory: str) -> list[str]:
    return sorted(os.listdir(directory)) if sys.platform == "linux" else []


def _set_parent_death_signal() -> None:
    """Make the kernel kill this process when its parent dies, so that it releases the GPU."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
