"""The page and its files. They hold no data, so they need no key."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response

from serve.access import READ
from serve.routing import Route

router = APIRouter(route_class=Route, tags=[READ])

_STATIC = Path(__file__).parents[1] / "static"
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src blob: data:; "
    "connect-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
)
FILES = {
    f"/{file.relative_to(_STATIC.parent).as_posix()}": file
    for file in _STATIC.rglob("*")
    if file.suffix in _TYPES
}

_read = cache(Path.read_bytes)


@router.get("/", response_class=HTMLResponse)
async def front_page() -> Response:
    """The page for working with the collections."""
    return response()


@router.get("/static/{name:path}", include_in_schema=False)
async def static(request: Request) -> Response:
    file = FILES[request.scope["path"]]  # the guard lets no other path through
    return Response(_read(file), 200, {"Cache-Control": "no-cache"}, _TYPES[file.suffix])


def response(status: int = 200) -> Response:
    return HTMLResponse(_read(_STATIC / "page.html"), status, {"Content-Security-Policy": _POLICY})
