"""Does what builds and tests do with their own files, processes and servers. The argument is a port that the test occupies."""

import errno
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

TAKEN_PORT = int(sys.argv[1])


def fails_with(code: int, action: Callable[[], object]) -> None:
    try:
        action()
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"there was no {errno.errorcode[code]}")


def talk(server: socket.socket, client: socket.socket) -> None:
    with client, server.accept()[0] as accepted:
        client.sendall(b"x")
        assert accepted.recv(1) == b"x"


def unix_client(address: str) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    client.connect(address)
    return client


def files() -> None:
    os.makedirs("a/directory")
    Path("a/file").write_text("content")
    moved = Path(os.environ["TMPDIR"], "moved")
    os.rename("a/file", moved)
    os.rename("a/directory/", "directory")
    os.link(moved, "a/linked")
    os.truncate("a/linked", 3)
    os.chmod("a/linked", 0o600)
    assert (moved.read_text(), moved.stat().st_mode & 0o777) == ("con", 0o600)
    fails_with(errno.ENOENT, lambda: os.rename("a/file", moved))
    fails_with(errno.EEXIST, lambda: os.link(moved, "a/linked"))


def signals() -> None:
    for send in (os.kill, os.killpg):
        for is_apart in (False, True):
            child = subprocess.Popen(["sleep", "60"], start_new_session=is_apart, process_group=None if is_apart else 0)
            send(child.pid, signal.SIGTERM)
            assert child.wait() == -signal.SIGTERM
            fails_with(errno.ESRCH, partial(send, child.pid, 0))


def the_shell_kills_several_processes_at_once() -> None:
    script = (
        'for round in $(seq 10); do all=; for n in 1 2 3 4; do sleep 9 & all="$all $!"; done; kill $all || exit; done'
    )
    subprocess.run(["sh", "-c", script], check=True)


def tcp() -> None:
    address = ("127.0.0.1", TAKEN_PORT)
    # The second round starts the server again, on a port that still has closed connections.
    for host in ("127.0.0.1", "0.0.0.0"):
        with socket.create_server((host, TAKEN_PORT)) as server:
            assert server.getsockname() == (host, TAKEN_PORT)
            fails_with(errno.EADDRINUSE, lambda: socket.create_server(address))
            client = socket.create_connection(address)
            assert client.getpeername() == address
            talk(server, client)
            talk(server, socket.create_connection(("localhost", TAKEN_PORT), timeout=60))
        fails_with(errno.ECONNREFUSED, lambda: socket.create_connection(address))
    with socket.create_server(("::", 80), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        for host in ("127.0.0.1", "::1"):
            talk(server, socket.create_connection((host, 80)))
    with socket.socket() as unbound:
        unbound.listen()
        talk(unbound, socket.create_connection(("127.0.0.1", unbound.getsockname()[1])))


def unix() -> None:
    for address in ("socket", os.environ["TMPDIR"] + "/socket", "\0name"):
        with socket.create_server(address, family=socket.AF_UNIX) as server:
            assert os.fsdecode(server.getsockname()) == address
            talk(server, unix_client(address))
        fails_with(errno.ECONNREFUSED, partial(unix_client, address))


def a_client_that_waits_holds_up_nothing_else() -> None:
    with socket.create_server("busy", family=socket.AF_UNIX, backlog=0) as server:
        first = unix_client("busy")
        second = threading.Thread(target=lambda: unix_client("busy").sendall(b"y"))
        second.start()
        time.sleep(0.05)
        os.chmod("busy", 0o700)
        assert second.is_alive()
        talk(server, first)
        assert server.accept()[0].recv(1) == b"y"


def closed_sockets_are_forgotten_and_open_ones_are_not() -> None:
    with socket.socket() as kept:
        kept.bind(("127.0.0.1", 8000))
        for _ in range(400):
            socket.create_server(("127.0.0.1", 0)).close()
        kept.listen()
        talk(kept, socket.create_connection(("127.0.0.1", 8000)))


files()
signals()
the_shell_kills_several_processes_at_once()
tcp()
unix()
a_client_that_waits_holds_up_nothing_else()
closed_sockets_are_forgotten_and_open_ones_are_not()
print("all works")
