"""An S3 server of the tests' own on 127.0.0.1, and a proxy before it that delays and fails requests.

Run as a program, it starts the server, and runs its arguments with the variables that lead to it.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
ACCESS_KEY, SECRET_KEY = "IDOFTHETESTS", "secret-of-the-tests"
# Anyone may read the second, with no credentials.
BUCKET, PUBLIC_BUCKET = "lists", "public"
IDENTITIES = [
    {
        "name": "tests",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "List", "Write"],
    },
    {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}"]},
]


def variables(port: int) -> dict[str, str]:
    """This process's environment, with nothing in it that leads to any other server."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.upper().endswith("_PROXY")
    }
    return kept | {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def status_of(port: int, method: str, path: str) -> int:
    connection = HTTPConnection(HOST, port, timeout=30)
    try:
        connection.request(method, path, body=b"ready" if method == "PUT" else None)
        return connection.getresponse().status
    except (OSError, HTTPException):
        return 0
    finally:
        connection.close()


@contextmanager
def server() -> Iterator[int]:
    """Runs SeaweedFS, whose program `SKIPSTONE_WEED` names, and gives its port for S3."""
    roles = [
        f"{role}.port{kind}"
        for role in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(roles, free_ports(len(roles)), strict=True))
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
        settings = ports | {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 100,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [os.environ["SKIPSTONE_WEED"], "-logtostderr", "server"]
        command += [f"-{name}={value}" for name, value in settings.items()]
        # It would take any `AWS_` keys in its environment for an account.
        with subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log) as process:
            try:
                # Writing a file through its file interface makes a bucket, and shows that it is ready.
                steps = [
                    (ports["filer.port"], "PUT", f"/buckets/{it}/ready", 201)
                    for it in (BUCKET, PUBLIC_BUCKET)
                ]
                steps.append((ports["s3.port"], "GET", f"/{PUBLIC_BUCKET}/ready", 200))
                deadline = time.monotonic() + 120
                for port, method, path, status in steps:
                    while status_of(port, method, path) != status:
                        if process.poll() is not None or time.monotonic() > deadline:
                            raise RuntimeError(Path(folder, "log").read_text())
                        time.sleep(0.1)
                yield ports["s3.port"]
            finally:
                process.kill()


@dataclass
class Request:
    method: str
    path: str
    body: bytes
    answer_bytes: int = 0

    def is_for_a_table(self, method: str) -> bool:
        return self.method == method and ".sst" in self.path


class Proxy(ThreadingHTTPServer):
    """Passes requests on to the server, and notes them.

    `fault` is asked about each request, and may wait. It answers None, or what is to go wrong:
    "busy" (503), "silent" (no answer), "cut" (the connection ends in the body), "short" (half a body,
    with a length that agrees), "flip" (changed bits) or "lost" (the server does it, and 500 comes back).
    """

    request_queue_size = 256

    def __init__(self, server_port: int) -> None:
        super().__init__((HOST, 0), Forwarder)
        self.upstream_port = server_port
        self.fault: Callable[[Request], str | None] = lambda _: None
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.socket.close()


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def forward(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, sent)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if fault == "silent":
            return
        if fault == "busy":
            # Real servers quote the request in their error pages too.
            page = f"<Error><Code>SlowDown</Code><Request>{self.headers}</Request></Error>"
            return self.answer(503, {}, page.encode())
        upstream = HTTPConnection(HOST, self.server.upstream_port)
        upstream.request(self.command, self.path, sent, dict(self.headers))
        response = upstream.getresponse()
        headers, body = dict(response.getheaders()), response.read()
        upstream.close()
        request.answer_bytes = len(body)
        if fault == "lost":
            return self.answer(500, {}, b"")
        if fault == "flip":
            body = bytes(byte ^ 1 for byte in body)
        elif fault in ("cut", "short"):
            body = body[: len(body) // 2]
            self.close_connection = fault == "cut"
        if fault == "short":
            del headers["Content-Length"]
        return self.answer(response.status, headers, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        # A client that has given up, or ended, has closed its side.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    with server() as s3_port:
        sys.exit(subprocess.call(sys.argv[1:], env=variables(s3_port)))
