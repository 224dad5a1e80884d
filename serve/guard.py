"""Who may call the service, and how much they may send."""

import asyncio
import hmac
import math
import re
import time
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from serve import access, links
from serve.errors import ErrorResponse
from serve.routes import page

MAX_BODY_BYTES = 2**29
MAX_BYTES_IN_FLIGHT = 2**31
MAX_STALL_SECONDS, MIN_BYTES_PER_SECOND = 15, 1024

_TOO_LARGE = f"the request is over the limit of {MAX_BODY_BYTES // 2**20} MiB"
_OF_A_PROXY = re.compile(r"forwarded|via|x-forwarded-.*|.*(real|client|connecting)-ip")
_PROBES = {"/livez", "/readyz"}
_NO_SNIFFING = b"x-content-type-options", b"nosniff"


class Rule(NamedTuple):
    method: str
    reads: bool  # and so is open to the read key


class Guard:
    def __init__(self, app: ASGIApp, routes: dict[str, Rule], cors: dict[str, Any]) -> None:
        """`routes` has every path that is served, and `cors` the user's CORS settings."""
        self._app, self._routes, self._cors = app, routes, CORSMiddleware(app, **cors)
        self._key, self._read_key = access.keys()
        self._bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        received, patience = 0, float(MAX_STALL_SECONDS)

        async def receive_within_limits() -> Message:
            nonlocal received, patience
            started = time.monotonic()
            try:
                async with asyncio.timeout(patience):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the request has stalled") from None
            size = len(message.get("body", b""))
            # Waiting spends the patience, and bytes earn it back. A whole request has no limit.
            patience += size / MIN_BYTES_PER_SECOND - (time.monotonic() - started)
            patience = min(patience, MAX_STALL_SECONDS) if message.get("more_body") else math.inf
            received += size
            self._bytes_in_flight += size
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            if self._bytes_in_flight > MAX_BYTES_IN_FLIGHT:
                raise HTTPException(429, "too much is being uploaded at once: try again shortly")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], _NO_SNIFFING, policy]
            await send(message)

        headers = Headers(scope=scope)
        signed = scope["path"] == links.THUMBNAIL and links.is_signed(scope["query_string"])
        # No other site may show our images, unless it was given a link.
        policy = b"cross-origin-resource-policy", b"cross-origin" if signed else b"same-origin"
        objection = self._to_caller(scope, headers, signed) or self._to_request(scope, headers)
        try:
            await (objection or self._app)(scope, receive_within_limits, send_with_headers)
        finally:
            self._bytes_in_flight -= received

    def _to_caller(self, scope: Scope, headers: Headers, signed: bool) -> Response | None:
        if not (self._key or self._read_key):
            # A web page can make this machine's browser call us, so its address is not enough.
            host = headers.get("host", "")
            origin = headers.get("origin", f"//{host}")
            welcome = origin.partition("//")[2] == host or self._cors.is_allowed_origin(origin)
            # Left to its defaults, nginx adds no header, and gives itself away only by HTTP/1.0.
            if scope["http_version"] == "1.0" or any(map(_OF_A_PROXY.fullmatch, headers)):
                return ErrorResponse(
                    403, "a request through a proxy needs LOOKALIKE_API_KEY to be set"
                )
            if welcome and _is_loopback(host) and _is_loopback(scope["client"][0]):
                return None
            return ErrorResponse(403, "only this machine is served unless LOOKALIKE_API_KEY is set")
        offered = headers.get("authorization", "").encode("latin-1")
        if _is_key(offered, self._read_key):
            if (rule := self._routes.get(scope["path"])) and not rule.reads:
                return ErrorResponse(403, f"the read key does not open {scope['path']}")
            scope[access.READ_ONLY] = True
            return None
        if signed or scope["path"] in page.FILES or _is_key(offered, self._key):
            return None
        # The page holds no data, and is where a person types the key.
        if scope["path"] == "/" and "text/html" in headers.get("accept", ""):
            response = page.response(401)
        elif b"&signature=" in scope["query_string"]:
            response = ErrorResponse(401, "this link has expired, or has been changed")
        else:
            response = ErrorResponse(
                401, "send the header `Authorization: Bearer KEY`, with the key"
            )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _to_request(self, scope: Scope, headers: Headers) -> Response | None:
        if scope["path"] not in self._routes:
            return ErrorResponse(404, "there is no such route: /docs.json lists them")
        if scope["method"].replace("HEAD", "GET") != (method := self._routes[scope["path"]].method):
            response = ErrorResponse(405, f"{scope['path']} takes {method}")
            response.headers["Allow"] = method
            return response
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return ErrorResponse(413, _TOO_LARGE)
        if "pickle" in headers.get("content-type", ""):
            return ErrorResponse(400, "the body must be multipart or JSON")
        return None


def _is_key(offered: bytes, key: str | None) -> bool:
    return bool(key) and hmac.compare_digest(offered, f"Bearer {key}".encode())


@lru_cache(maxsize=16)
def _is_loopback(host: str) -> bool:
    """`host` is a name or an address, with or without a port."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname
        return name == "localhost" or ip_address(name or "").is_loopback
    except ValueError:
        return False
