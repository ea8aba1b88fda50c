"""A stand-in for `python` that forks s2s's commands from a server, which has imported torch once.

As a script with `--serve SOCKET` it is that server. Otherwise it is the client, and takes python's own arguments.
"""

import json
import os
import socket
import sys

SOCKET = "S2S_TEST_FORKS"


def run_here(request, descriptors):
    import runpy

    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(k, mode, closefd=False) for k, mode in enumerate("rww"))
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    sys.path[:0] = [request["folder"], *os.environ["PYTHONPATH"].split(os.pathsep)]
    kind, subject, *sys.argv[1:] = request["arguments"]
    if kind == "-c":
        exec(subject, {"__name__": "__main__"})
    else:
        runpy.run_module(subject, run_name="__main__", alter_sys=True)


def serve(path):
    """It returns only in a child, which then ends as a program does."""
    import gc
    import importlib

    for module in ("s2s.run.driver", "s2s.api", "s2s.cli.run"):
        importlib.import_module(module)
    gc.freeze()
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while True:
            connection = server.accept()[0]
            if os.fork() == 0:
                break
            connection.close()
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    request = json.loads(connection.makefile().readline())
    if (child := os.fork()) == 0:
        return run_here(request, descriptors)
    connection.send(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).encode())
    os._exit(0)


def ask(arguments):
    if arguments[0] not in ("-m", "-c"):
        os.execv(sys.executable, [sys.executable, *arguments])
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SOCKET])
        socket.send_fds(connection, [b"."], [0, 1, 2])
        request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}
        connection.sendall(json.dumps(request).encode() + b"\n")
        sys.exit(int(connection.recv(8)))


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1] == "--serve" else ask(sys.argv[1:])
