"""Who may call the service, and how much they may send."""

import hmac
import os
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from serve.answers import refusal

MOST_BODY_BYTES = 2**29
_TOO_LARGE = f"the request is over the limit of {MOST_BODY_BYTES // 2**20} MiB"
_PROBES = {"/livez", "/readyz"}


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._key = os.environ.get("LOOKALIKE_API_KEY")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        return await (self._objection(scope) or self._app)(scope, receive_within_limit, send)

    def _objection(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._key:
            offered = headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(offered, f"Bearer {self._key}".encode()):
                return refusal(401, "send the header `Authorization: Bearer KEY`, with the key")
        else:
            # A web page can make this machine's browser call us, so its address is not enough.
            host = headers.get("host", "")
            own_page = headers.get("origin", f"//{host}").partition("//")[2] == host
            if not (own_page and _is_loopback(host) and _is_loopback(scope["client"][0])):
                return refusal(403, "only this machine is served unless LOOKALIKE_API_KEY is set")
        if int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return refusal(413, _TOO_LARGE)
        return None


def _is_loopback(host: str) -> bool:
    """`host` is a name or an address, with or without a port."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname
        return name == "localhost" or ip_address(name or "").is_loopback
    except ValueError:
        return False
