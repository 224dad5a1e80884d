"""Which models this home's collections on Milvus need, so that none is removed as unused."""

import hashlib
import json
from contextlib import suppress

from embed.system.atomic import atomically
from embed.system.home import home


def remember_use(url: str, fingerprint: str) -> None:
    text = json.dumps([url, fingerprint])
    file = home() / "milvus" / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.json"
    if not file.exists():
        with suppress(OSError), atomically(file) as draft:  # a replica's home may be read-only
            draft.write_text(text)


def remembered_uses() -> list[tuple[str, str]]:
    """URLs, with their models' fingerprints."""
    return [tuple(json.loads(file.read_bytes())) for file in home().glob("milvus/*.json")]
