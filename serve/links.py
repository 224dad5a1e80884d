"""Links to thumbnails that need no key: signed, and good for one to two hours."""

import hashlib
import hmac
import os
import secrets
import time
from collections.abc import Iterable
from functools import cache
from urllib.parse import parse_qsl, urlencode

from index.metadata import Json
from serve.access import keys

THUMBNAIL = "/thumbnail"

_HOUR = 3600
# Made by the first process, which hands it to its workers. It stands in for a key.
_SECRET = os.environ.setdefault("LOOKALIKE_LINK_SECRET", secrets.token_hex())


def add_links(images: Iterable[Json], collection: str, size: int | None) -> None:
    if size:
        for image in images:
            image["thumbnail"] = thumbnail_link(collection, image["id"], size)


def thumbnail_link(collection: str, image_id: str, size: int) -> str:
    expires = (int(time.time()) // _HOUR + 2) * _HOUR  # the same for an hour, for browsers' caches
    fields = {"collection": collection, "id": image_id, "size": str(size), "expires": str(expires)}
    return f"{THUMBNAIL}?{urlencode(fields | {'signature': _signature(fields)})}"


def is_signed(query: bytes) -> bool:
    pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
    fields = dict(pairs)
    offered = fields.pop("signature", "").encode()
    if len(pairs) != len(fields) + 1 or not hmac.compare_digest(
        offered, _signature(fields).encode()
    ):
        return False
    return time.time() < int(fields["expires"])


def _signature(fields: dict[str, str]) -> str:
    return hmac.digest(_signing_key(), urlencode(sorted(fields.items())).encode(), "sha256")[
        :16
    ].hex()


@cache
def _signing_key() -> bytes:
    """Replicas share it, and a new key ends all links. It is slow to get, as links are public."""
    full, reading = keys()
    return hashlib.scrypt(os.fsencode(reading or full or _SECRET), salt=b"links", n=2**14, r=8, p=1)
