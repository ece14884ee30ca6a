"""Runs in a container, and joins a port there to the gateway's socket.

    relay.py serve HOST PORT SOCKET
    relay.py check HOST PORT SOCKET     (exits with 0 once the gateway answers at the port)

Tools can use a proxy only at a port, and a container with no network can reach only a socket. This is run by a copy of
the worker's own Python (see `relay_runtime`), so it imports little, and nothing of this package.
"""

import _thread
import socket
import sys
import time

_PATIENCE_S = 10
"""How long to wait for a gateway that is being restarted."""


def _connect(family: int, address: str | tuple[str, int]) -> socket.socket:
    give_up_at = time.monotonic() + _PATIENCE_S
    while True:
        connection = socket.socket(family)
        try:
            connection.connect(address)
            return connection
        except OSError:
            connection.close()
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.05)


def _copy(source: socket.socket, target: socket.socket, then: int) -> None:
    """Copy until `source` ends, and `then` shut `target` down."""
    try:
        try:
            while data := source.recv(65536):
                target.sendall(data)
        finally:
            target.shutdown(then)
    except OSError:
        return


def _join(client: socket.socket, path: str) -> None:
    with client, _connect(socket.AF_UNIX, path) as gateway:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _thread.start_new_thread(_copy, (client, gateway, socket.SHUT_WR))
        _copy(gateway, client, socket.SHUT_RDWR)


def serve(address: tuple[str, int], path: str) -> None:
    with socket.create_server(address, backlog=256) as listener:
        while True:
            _thread.start_new_thread(_join, (listener.accept()[0], path))


def check(address: tuple[str, int], path: str) -> None:
    with _connect(socket.AF_INET, address) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        if not connection.recv(100):
            sys.exit(f"Nothing answers at {path}.")


if __name__ == "__main__":
    action, host, port, path = sys.argv[1:]
    {"serve": serve, "check": check}[action]((host, int(port)), path)
