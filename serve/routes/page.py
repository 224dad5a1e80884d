"""The page: three files that are sent as one, since with a key set no second request would pass."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from serve.access import READ
from serve.routing import Route

router = APIRouter(route_class=Route, tags=[READ])

_STATIC = Path(__file__).parents[1] / "static"


@router.get("/", response_class=HTMLResponse)
async def front_page() -> Response:
    """The page for looking at the collection."""
    return response()


def response(status: int = 200) -> Response:
    html, policy = _assembled()
    return HTMLResponse(html, status, {"Content-Security-Policy": policy})


@cache
def _assembled() -> tuple[str, str]:
    html, style, script = (
        (_STATIC / f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("<script></script>", f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'; form-action 'none'"
    )
    return html, policy


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
