"""What a collection knows of each image, whatever the model. For use inside a transaction."""

import io
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from embed.decode import Source, Upload
from embed.errors import LookalikeError, NotFoundError
from index.metadata import Json, fields_of, to_text
from index.store import Store

MOST_ID_CHARACTERS = 4096


class File(NamedTuple):
    """Where an image is, and what its file was like when it was embedded."""

    path: bytes | None  # as the file system spells it, which need not be UTF-8; None if uploaded
    size: int
    modified: int
    digest: bytes


def start_of(folder: Path) -> bytes:
    """What the path of every file under `folder` begins with."""
    return os.fsencode(folder).rstrip(b"/") + b"/"


def check_id(image_id: str) -> None:
    if not (isinstance(image_id, str) and 0 < len(image_id) <= MOST_ID_CHARACTERS):
        raise LookalikeError(f"an id must be text of 1 to {MOST_ID_CHARACTERS:,} characters")
    if image_id.encode(errors="replace").decode() != image_id:
        raise LookalikeError(f"the id {image_id!r} is not valid Unicode")


def no_such_image(image_id: str) -> NotFoundError:
    return NotFoundError(f"no image has the id {image_id!r}")


def put(
    store: Store, image_id: str, file: File, sketch: bytes, metadata: Json | None = None
) -> int:
    """Give the image a new row. Without `metadata`, it keeps what its id had."""
    if old := store.one("SELECT metadata FROM images WHERE id = ?", image_id):
        delete(store, [image_id])
    # OR FAIL spares each row a journal of its own; an error undoes the whole transaction anyway.
    query = "INSERT OR FAIL INTO images VALUES (NULL, ?, '{}', ?, ?, ?, ?)"
    row = store.db.execute(query, (image_id, *file)).lastrowid
    assert row is not None
    store.db.execute("INSERT INTO sketches VALUES (?, ?)", (row, sketch))
    if metadata is None and old:
        metadata = json.loads(old)
    if metadata:
        _write_metadata(store, row, metadata)
    return row


def keep_original(store: Store, row: int, original: IO[bytes], size: int) -> None:
    store.db.execute("INSERT INTO uploads VALUES (?, zeroblob(?))", (row, size))
    original.seek(0)
    with store.db.blobopen("uploads", "original", row) as blob:
        shutil.copyfileobj(original, blob)


def relabel(store: Store, changes: Iterable[tuple[int, Json]]) -> None:
    """Replace the metadata of rows that readers may have seen."""
    for row, metadata in changes:
        store.db.execute("DELETE FROM fields WHERE row = ?", (row,))
        _write_metadata(store, row, metadata)
    store.note_relabelling()


def relocate(store: Store, image_id: str, file: File) -> None:
    query = "UPDATE images SET path = ?, size = ?, modified = ? WHERE id = ? AND digest = ?"
    store.db.execute(query, (*file[:3], image_id, file.digest))


def delete(store: Store, ids: Iterable[str]) -> int:
    return store.db.executemany("DELETE FROM images WHERE id = ?", zip(ids)).rowcount


def row_of(store: Store, image_id: str) -> int:
    row: int | None = store.one("SELECT row FROM images WHERE id = ?", image_id)
    if row is None:
        raise no_such_image(image_id)
    return row


def files_of(store: Store, ids: list[str]) -> dict[str, File]:
    """Of those ids that are there."""
    query = """SELECT images.id, images.path, size, modified, digest
               FROM json_each(?) JOIN images ON images.id = value"""
    return {found[0]: File._make(found[1:]) for found in store.db.execute(query, [json.dumps(ids)])}


def files_in(store: Store, folder: Path) -> dict[str, File]:
    """Of the images that were added from under `folder`."""
    prefix = start_of(folder)
    query = "SELECT id, path, size, modified, digest FROM images WHERE substr(path, 1, ?) = ?"
    found = store.db.execute(query, (len(prefix), prefix))
    return {each[0]: File._make(each[1:]) for each in found}


def original(store: Store, row: int) -> Source:
    query = "SELECT id, path, original FROM images LEFT JOIN uploads USING (row) WHERE row = ?"
    image_id, path, content = store.db.execute(query, (row,)).fetchone()
    return Path(os.fsdecode(path)) if path else Upload(image_id, io.BytesIO(content))


def results(store: Store, rows: Sequence[int], scores: Sequence[float]) -> list[Json]:
    # As one value, since each row that SQLite returns is a wait for the interpreter's lock.
    query = """SELECT json_group_object(CAST(row AS TEXT), json_array(images.id, json(metadata)))
               FROM json_each(?) JOIN images ON row = value"""
    found = json.loads(store.one(query, json.dumps(rows)))
    described = (found[str(row)] for row in rows)
    return [
        {"id": image_id, "score": score, "metadata": metadata}
        for (image_id, metadata), score in zip(described, scores, strict=True)
    ]


def _write_metadata(store: Store, row: int, metadata: Json) -> None:
    store.db.execute("UPDATE images SET metadata = ? WHERE row = ?", (to_text(metadata), row))
    fields = ((row, *field) for field in fields_of(metadata))
    store.db.executemany("INSERT OR IGNORE INTO fields VALUES (?, ?, ?)", fields)
