"""What earlier searches worked out. Losing any of it only costs time."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

from embed.system.atomic import atomically

_CHECKSUM, _NAME, _VALUE = slice(8), slice(8, 40), slice(40, None)


class Cache:
    """A file of lines, each a checksum, a key's hash and JSON. Any process may append to it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.seek(0)
        self.used: dict[bytes, bytes] = {}
        self.unused = {line[_NAME] if _is_sound(line) else b"": line for line in file}

    def __contains__(self, key: object) -> bool:
        return (name := _name(key)) in self.used or name in self.unused

    def get(self, key: object, work_out: Callable[[], object]) -> Any:
        """The value, as JSON gives it back. The key counts by its `repr`."""
        line = self.used.get(name := _name(key)) or self.unused.pop(name, None)
        if line is None:
            entry = name + json.dumps(work_out()).encode() + b"\n"
            self._file.write(line := b"%08x" % zlib.crc32(entry) + entry)
            self._file.flush()
        self.used[name] = line
        return json.loads(line[_VALUE])


@contextmanager
def open_cache(path: Path) -> Iterator[Cache]:
    """A search that finishes keeps only what it used, so the file follows the collection's size."""
    with path.open("a+b") as file:
        yield (cache := Cache(file))
    if cache.unused:
        with atomically(path) as draft, draft.open("wb") as file:
            file.writelines(cache.used.values())


def _name(key: object) -> bytes:
    return sha256(repr(key).encode()).hexdigest()[:32].encode()


def _is_sound(line: bytes) -> bool:
    return line[_CHECKSUM] == b"%08x" % zlib.crc32(line[_NAME.start :])
