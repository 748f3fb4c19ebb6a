"""A proxy in front of a server, which can change commands and replies or act between them."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase

from servers import HOST, Server

Command = list[bytes]
# Takes a command and a function that asks the server, and returns the reply's bytes.
Handler = Callable[[Command, Callable[[Command], bytes]], bytes]


def bulk(word: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(word), word)


def read_command(stream: BufferedIOBase) -> Command:
    """An empty command is the end of the stream."""
    count = int(stream.readline()[1:] or 0)
    return [stream.read(int(stream.readline()[1:]) + 2)[:-2] for _ in range(count)]


def read_reply(stream: BufferedIOBase) -> bytes:
    line = stream.readline()
    if line.startswith(b"*"):
        return line + b"".join(read_reply(stream) for _ in range(int(line[1:])))
    if line.startswith(b"$") and int(line[1:]) >= 0:
        return line + stream.read(int(line[1:]) + 2)
    return line


@contextmanager
def proxy(server: Server, handler: Handler, name: str) -> Iterator[str]:
    """Gives the address of the filter `name` by way of the proxy."""

    class Relay(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with socket.create_connection((HOST, server.port)) as link, link.makefile("rb") as back:

                def ask(command: Command) -> bytes:
                    link.sendall(b"*%d\r\n" % len(command) + b"".join(map(bulk, command)))
                    return read_reply(back)

                while command := read_command(self.rfile):
                    self.wfile.write(handler(command, ask))

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"redis://{HOST}:{listener.server_address[1]}/{name}"
        finally:
            listener.shutdown()
