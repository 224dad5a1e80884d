"""Starting a service, and calling it cheaply: the callers share its cores."""

import asyncio
import base64
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np

from embed.errors import LookalikeError


class Load(NamedTuple):
    rate: float
    p50: float  # ms
    p99: float


def bentoml(*service: str) -> list[str]:
    return [sys.executable, "-m", "bentoml", "serve", *service, "--port"]


@contextmanager
def serving(command: list[str], probe: str = "/readyz", **environment: str) -> Iterator[int]:
    """Yields a free port, which `command` gets as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    env = os.environ | {"BENTOML_DO_NOT_TRACK": "True", **environment}
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, str(port)], env=env, stdout=quiet, stderr=quiet) as process:
        try:
            while not _answers(f"http://127.0.0.1:{port}{probe}"):
                if process.poll() is not None:
                    raise LookalikeError(f"`{' '.join(command)} {port}` has failed")
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def post(path: str, method: str = "POST", **body: Any) -> bytes:
    """A whole request, as it goes over the wire."""
    request = httpx.Request(method, f"http://localhost{path}", **body)
    lines = [f"{method} {path} HTTP/1.1", *map(": ".join, request.headers.items()), "", ""]
    return "\r\n".join(lines).encode() + request.read()


def data_uri(jpeg: Path) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.read_bytes()).decode()}"


def load(port: int, requests: list[bytes], callers: int, seconds: float) -> Load:
    """Each caller sends its next request when the last is answered. A fifth more is warm-up."""
    times: list[float] = []
    queue, start = cycle(requests), time.perf_counter() + seconds / 5

    async def call() -> float:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (sent := time.perf_counter()) < start + seconds:
            writer.write(next(queue))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise LookalikeError(f"a request was refused: {body!r}")
            if time.perf_counter() > start:
                times.append(time.perf_counter() - sent)
        writer.close()
        return time.perf_counter()

    async def call_together() -> float:
        return max(await asyncio.gather(*(call() for _ in range(callers))))

    ended = asyncio.run(call_together())
    return Load(len(times) / (ended - start), *(1000 * np.percentile(times, [50, 99])))


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
