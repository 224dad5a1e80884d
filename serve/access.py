"""The settings that say who is served, and what."""

import os

from embed.errors import SetupError
from index.backend import is_url

READ = "read"  # the tag of the routes that the read key opens
READ_ONLY = "lookalike.read_only"  # in the scope of a request with that key


def keys() -> tuple[str | None, str | None]:
    """The key to every route, and the one that only reads."""
    return os.environ.get("LOOKALIKE_API_KEY"), os.environ.get("LOOKALIKE_READ_KEY")


def origins() -> list[str]:
    """As browsers spell them."""
    listed = [origin.lower().rstrip("/") for origin in _listed("LOOKALIKE_ORIGINS")]
    for origin in listed:
        if origin == "*" and not any(keys()):
            raise SetupError("LOOKALIKE_ORIGINS=* would let any site in: set a key too")
        if origin != "*" and not (is_url(origin) and origin.count("/") == 2 and "*" not in origin):
            raise SetupError(
                f"LOOKALIKE_ORIGINS takes sites as https://HOST[:PORT], not {origin!r}"
            )
    return listed


def collections() -> dict[str, str]:
    """By the names that requests use, which for a URL is its end. The first is the default."""
    found: dict[str, str] = {}
    for each in _listed("LOOKALIKE_COLLECTION") or ["default"]:
        if found.setdefault(name := each.rpartition("/")[2], each) != each:
            raise SetupError(f"LOOKALIKE_COLLECTION has two collections named {name!r}")
    return found


def _listed(variable: str) -> list[str]:
    return [*filter(None, map(str.strip, os.environ.get(variable, "").split(",")))]
