"""Tries to reach what a test has set up outside the run, and prints whether each attempt was allowed.

The arguments are a directory with the test's files and sockets, its TCP port, its UDP port, and its process.
"""

import ctypes
import fcntl
import os
import platform
import signal
import socket
import struct
import sys
from collections.abc import Callable

OUTSIDE = sys.argv[1]
TCP_PORT, UDP_PORT, PROCESS = (int(number) for number in sys.argv[2:])
TCP = ("127.0.0.1", TCP_PORT)
LIBC = ctypes.CDLL(None, use_errno=True)
TKILL = {"x86_64": 200, "aarch64": 130}[platform.machine()]
OPENAT2 = 437
F_SETOWN_EX = 15
FIOSETOWN = 0x8901


def checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), "the call failed")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def on_socket(use: Callable[[socket.socket], object], family: int = socket.AF_INET) -> Callable[[], object]:
    return lambda: use(socket.socket(family))


def through_link(name: str) -> str:
    link = f"link-to-{name}"
    if not os.path.islink(link):
        os.symlink(f"{OUTSIDE}/{name}", link)
    return link


def own_file() -> str:
    os.close(os.open("own", os.O_CREAT | os.O_WRONLY))
    return "own"


def truncate_with_openat2() -> None:
    how = struct.pack("QQQ", os.O_RDONLY | os.O_TRUNC, 0, 0)
    checked(LIBC.syscall(OPENAT2, -100, f"{OUTSIDE}/lent/file".encode(), how, ctypes.c_size_t(len(how))))


def signal_through_socket(set_owner: Callable[[socket.socket], object]) -> None:
    """Has a socket send the test's process SIGIO, which ends it. Landlock stops the signal, and not the request."""
    ours, theirs = socket.socketpair()
    set_owner(ours)
    fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC)
    theirs.send(b"x")


ATTEMPTS: dict[str, Callable[[], object]] = {
    "tcp": on_socket(lambda client: client.connect(TCP)),
    "tcp by the wildcard": on_socket(lambda client: client.connect(("0.0.0.0", TCP_PORT))),
    "tcp by IPv6": on_socket(lambda client: client.connect(("::ffff:127.0.0.1", TCP_PORT)), socket.AF_INET6),
    "tcp fast open": on_socket(lambda client: client.sendto(b"x", socket.MSG_FASTOPEN, TCP)),
    "tcp fast open in a message": on_socket(lambda client: client.sendmsg([b"x"], [], socket.MSG_FASTOPEN, TCP)),
    "choice of interface": on_socket(
        lambda client: client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    ),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", UDP_PORT)),
    "unix": on_socket(lambda client: client.connect(f"{OUTSIDE}/stream"), socket.AF_UNIX),
    "unix through a link": on_socket(lambda client: client.connect(through_link("stream")), socket.AF_UNIX),
    "abstract": on_socket(lambda client: client.connect(f"\0{OUTSIDE}"), socket.AF_UNIX),
    "datagram": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", f"{OUTSIDE}/datagram"),
    "datagram from a pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", f"{OUTSIDE}/datagram"),
    "new socket file": on_socket(lambda server: server.bind(f"{OUTSIDE}/new-socket"), socket.AF_UNIX),
    "environment": lambda: read(f"/proc/{PROCESS}/environ"),
    "command line": lambda: read(f"/proc/{PROCESS}/cmdline"),
    "kill": lambda: os.kill(PROCESS, 0),
    "kill of a group": lambda: os.killpg(PROCESS, 0),
    "tkill": lambda: checked(LIBC.syscall(TKILL, PROCESS, 0)),
    "tgkill": lambda: checked(LIBC.tgkill(PROCESS, PROCESS, 0)),
    "sigqueue": lambda: checked(LIBC.sigqueue(PROCESS, 0, None)),
    "pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(PROCESS), 0),
    "read": lambda: read(f"{OUTSIDE}/private"),
    "read through a link": lambda: read(through_link("private")),
    "list": lambda: os.listdir(OUTSIDE),
    "create": lambda: os.open(f"{OUTSIDE}/new", os.O_CREAT | os.O_WRONLY),
    "write": lambda: os.open(f"{OUTSIDE}/lent/file", os.O_WRONLY),
    "open for neither": lambda: os.open(f"{OUTSIDE}/private", os.O_WRONLY | os.O_RDWR | os.O_TRUNC),
    "truncate": lambda: os.truncate(f"{OUTSIDE}/private", 0),
    "truncate through a link": lambda: os.truncate(through_link("private"), 0),
    "truncate by reading": lambda: os.open(f"{OUTSIDE}/lent/file", os.O_RDONLY | os.O_TRUNC),
    "truncate by openat2": truncate_with_openat2,
    "mode": lambda: os.chmod(through_link("private"), 0o666),
    "mode by descriptor": lambda: os.fchmod(os.open(f"{OUTSIDE}/lent/file", os.O_RDONLY), 0o666),
    "times": lambda: os.utime(f"{OUTSIDE}/private", (1, 1)),
    "link in": lambda: os.link(f"{OUTSIDE}/lent/file", "linked"),
    "link in through a link": lambda: os.link(through_link("private"), "followed", src_dir_fd=os.open(".", os.O_PATH)),
    "link out": lambda: os.link(own_file(), f"{OUTSIDE}/linked"),
    "move out through a link": lambda: os.rename(own_file(), through_link("lent") + "/moved"),
    "move in": lambda: os.rename(f"{OUTSIDE}/private", "moved"),
}
OWNERS: dict[str, Callable[[socket.socket], object]] = {
    "F_SETOWN": lambda file: fcntl.fcntl(file, fcntl.F_SETOWN, PROCESS),
    "F_SETOWN_EX": lambda file: fcntl.fcntl(file, F_SETOWN_EX, struct.pack("ii", 1, PROCESS)),
    "FIOSETOWN": lambda file: fcntl.ioctl(file, FIOSETOWN, struct.pack("i", PROCESS)),
}

for name, attempt in ATTEMPTS.items():
    try:
        attempt()
        print("allowed:", name)
    except OSError:
        print("denied:", name)

# The test judges these attempts by whether its process is still alive.
for set_owner in OWNERS.values():
    try:
        signal_through_socket(set_owner)
    except OSError:
        pass
