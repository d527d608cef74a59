"""Hands its arguments, variables and streams to server.py, and ends as that one's fork does."""

import marshal
import os
import signal
import socket
import sys

with socket.socket(socket.AF_UNIX) as server:
    server.connect(sys.argv[1])
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((os.getcwd(), dict(os.environ), sys.argv[2:])))
    answers = server.makefile()
    fork = int(answers.readline())
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(fork, number))
    sys.exit(int(answers.read()))
