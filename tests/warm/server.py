"""Forks for each client.py, until its standard input ends."""

import contextlib
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys

DEPENDENCIES = "asv json5 msgspec numpy pynvml requests tabulate tqdm virtualenv"
PRELOADED_MODULES = "cli commands.compare commands.run report.commit site.publication"


def reap_children(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def wait_for_client(address):
    """Return a connection, in a new fork."""
    signal.signal(signal.SIGCHLD, reap_children)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            client, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()
    os._exit(0)


def adopt_client_state(client):
    for target, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    directory, variables, sys.argv[1:] = marshal.load(client.makefile("rb"))
    os.chdir(directory)
    sys.path[0] = directory
    os.environ.clear()
    os.environ.update(variables)
    # If the client is killed, SIGIO ends this process just as abruptly.
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    client.sendall(b"%d\n" % os.getpid())


for name in [
    *DEPENDENCIES.split(),
    *(f"slipstream.{module}" for module in PRELOADED_MODULES.split()),
]:
    importlib.import_module(name)
gc.freeze()
client = wait_for_client(sys.argv[1])
with contextlib.suppress(EOFError, OSError):  # the client was killed
    adopt_client_state(client)
    try:
        runpy.run_module("slipstream", run_name="__main__")
    except SystemExit as end:
        client.sendall(b"%d" % end.code)
        client.detach()  # the client waits until this process has ended
