"""Working out how a folder differs from what a collection holds of it. This changes nothing.

A file is matched to a record first by its place and then by its content. Metadata and embeddings
follow the content, and only a file whose content is new keeps what was stored for its place.
"""

import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from posixpath import basename, dirname, exists, realpath

from embed.errors import BrokenImageError, LookalikeError
from embed.images.files import Report, find_names, folder_name
from embed.system.parallel import in_lists, map_ahead
from index.backend import Backend, Changes, Record, Transfer
from index.files import File, digest_of, start_of, to_path
from index.ingest.moves import moved_folders, pair_up
from index.metadata import Json

Files = dict[str, File]  # by id


@dataclass
class Plan:
    changes: Changes = field(default_factory=lambda: Changes({}, {}, [], {}))
    to_embed: Files = field(default_factory=dict)
    metadata: dict[str, Json] = field(default_factory=dict)  # for those of them that were pruned
    reclaimed: list[Record] = field(default_factory=list)  # the pruned records that it is from
    ids: list[str] = field(default_factory=list)  # of all the folder's images
    uploaded: list[str] = field(default_factory=list)  # ids that an upsert has taken over
    replaced: set[str] = field(default_factory=set)  # ids that get other content
    moved: set[str] = field(default_factory=set)  # the new ids of those that get another
    aliased: int = 0  # files that the collection has under other ids, or in another place
    passed_over: Counter[str] = field(default_factory=Counter)

    @property
    def knows_some(self) -> bool:
        return len(self.ids) > len(self.to_embed) or bool(self.replaced)


def identify(folder: Path, prefix: str | None, names: list[str]) -> dict[str, str]:
    """The relative paths of the folder's images by their ids, `FOLDER_NAME/relative/path`."""
    by_id, start = {}, _start_of_ids(folder, prefix)
    for name in names:
        if (image_id := _printable(start + name)) in by_id:
            raise LookalikeError(f"two files would have the id {image_id!r}: rename one")
        by_id[image_id] = name
    return by_id


def plan(backend: Backend, folder: Path, prefix: str | None, report: Report) -> Plan:
    """A clash of ids is refused here, before any work is done."""
    planner = _Planner(backend, folder, prefix)
    names = find_names(folder, report, planner.plan.passed_over)
    found = planner.find_changed(identify(folder, prefix, names), report)
    if found and backend.count():
        planner.match(found)
    else:
        planner.plan.to_embed = found
        planner.plan.ids += found
    return planner.plan


def clash(image_id: str, owner: File, newcomer: File) -> LookalikeError:
    return LookalikeError(
        f"the id {image_id!r} belongs to {to_path(owner.path) if owner.path else 'an upload'}, "
        f"and {to_path(newcomer.path)} is a different file: add this folder under another name "
        "with --prefix, or drop the other's images with `remove --folder`"
    )


class _Planner:
    def __init__(self, backend: Backend, folder: Path, prefix: str | None) -> None:
        self.plan, self._backend = Plan(), backend
        self._root, self._start = start_of(folder.resolve()), _start_of_ids(folder, prefix)
        self._stored: Files = {}  # all that has been looked up
        self._real_folder = cache(_real_folder)

    def find_changed(self, names: dict[str, str], report: Report) -> Files:
        """The files that are not stored as they are under their own ids."""
        self._stored, found = self._backend.files_of(list(names)), {}
        for image_id, name in names.items():
            old = self._stored.get(image_id)
            if old and not old.path:
                self.plan.uploaded.append(image_id)
                self.plan.ids.append(image_id)
                continue
            try:
                file = File.at(path := self._root + os.fsencode(name))
            except OSError as error:
                report(BrokenImageError(os.fsdecode(path), error.strerror or "unreadable"))
                continue
            if old and old[:3] == file[:3]:
                self.plan.ids.append(image_id)
            else:
                found[image_id] = file
        return found

    def match(self, found: Files) -> None:
        linked = {self._real_folder(dirname(file.path)) for file in found.values()}
        for start in {self._root, *(each for each in linked if not each.startswith(self._root))}:
            self._stored |= self._backend.files_under(start)
        found = _with_digests(self._by_place(found))
        records = self._backend.records_with({file.digest for file in found.values()})
        self._stored |= {record.id: record.file for record in records if record.file}
        # A file's twin may be that very file, added through a link. Its neighbours are then too.
        twins = {dirname(record.file.path) for record in records if record.file}
        for folder in twins:
            if (real := self._real_folder(folder)) in linked and real != folder + b"/":
                self._stored |= self._backend.files_under(folder + b"/")
        found = self._by_place(found)
        self.plan.ids += found

        arrivals = {i: file for i, file in found.items() if not self._stays(i, file)}
        self._follow_moves(arrivals, [record.id for record in records if record.file])
        self._place_the_rest(arrivals, records)
        moves, copies, pruned, expected = self.plan.changes
        involved = [*moves, *copies, *pruned, *(each.source for each in (moves | copies).values())]
        expected |= {i: self._stored[i] for i in involved if i in self._stored}

    def _by_place(self, found: Files) -> Files:
        """A file that was added as part of another folder, or through a link, keeps its id."""
        ids = {self._real(file.path): i for i, file in self._stored.items() if file.path}
        placed = {}
        for own_id, file in found.items():
            own = self._stored.get(own_id)
            image_id = own_id if own and own.path == file.path else ids.get(self._real(file.path))
            if image_id is None:
                placed[own_id] = file
                continue
            self.plan.aliased += image_id != own_id
            old = self._stored[image_id]
            if old[1:3] == file[1:3]:
                self.plan.ids.append(image_id)
            else:
                placed[image_id] = file._replace(path=old.path)
        return placed

    def _stays(self, image_id: str, file: File) -> bool:
        """Whether the id's record has this content already, and so remains the id's."""
        old = self._stored.get(image_id)
        if not old or old.digest != file.digest:
            return False
        if old.path == file.path:
            self._move(image_id, image_id, file)
            return True
        if exists(old.path):  # a backup, whose original stays the record's
            self.plan.aliased += 1
            return True
        return False

    def _follow_moves(self, arrivals: Files, twins: list[str]) -> None:
        """Takes the files that have moved out of `arrivals`."""

        def has_left(image_id: str) -> bool:
            old, new = self._stored[image_id], arrivals.get(image_id)
            if new and (new.path == old.path or new.digest == old.digest):
                return bool(new.digest)
            return old.is_gone()

        moves, stored = self.plan.changes.moves, self._stored
        leavers = {i: stored[i] for i in twins if i not in moves and has_left(i)}
        sources = pair_up(leavers, arrivals)
        paths = {leavers[old].path: arrivals[new].path for new, old in sources.items()}
        stayed, left_behind = moved_folders(paths, self._root, self._backend.files_under)
        for new, old in sources.items():
            if new == old or leavers[old].path not in stayed:
                self._move(old, new, arrivals.pop(new))
        taken = {move.source for move in moves.values()}
        # What was edited or deleted while its folder moved goes along, to be updated or pruned.
        for old, (file, path) in left_behind.items():
            if old in taken:
                continue
            new = _printable(self._start + os.fsdecode(path.removeprefix(self._root)))
            stored[old] = file
            if new in moves or (new != old and self._backend.files_of([new])):
                self.plan.changes.pruned.append(old)
            else:
                moves[new] = Transfer(old, file._replace(path=path))

    def _place_the_rest(self, arrivals: Files, records: list[Record]) -> None:
        moves, copies, pruned, _ = self.plan.changes
        vacated = {*pruned, *(move.source for move in moves.values())}
        for image_id, move in moves.items():
            if image_id in self._stored and image_id not in vacated:
                self._displace(image_id, move.file)

        twins: defaultdict[bytes, list[Record]] = defaultdict(list)
        for record in records:
            twins[record.digest].append(record)
        heirlooms = cache(lambda digest: _Heirloom(twins[digest]))
        for image_id, file in arrivals.items():
            owner = None if image_id in vacated else self._stored.get(image_id)
            if image_id in moves:  # edited while its folder moved
                owner = moves[image_id].file
            if owner:
                if owner.path != file.path:
                    raise clash(image_id, owner, file)
                self.plan.replaced.add(image_id)
            if file.digest not in twins:
                self.plan.to_embed[image_id] = file
                continue
            if owner:
                pruned.append(moves.pop(image_id).source if image_id in moves else image_id)
            source, metadata, reclaimed = heirlooms(file.digest).for_id(image_id)
            self.plan.reclaimed += reclaimed
            if source and source.file:
                file = file._replace(decoder=source.file.decoder)
                copies[image_id] = Transfer(source.id, file, metadata)
            else:
                self.plan.to_embed[image_id], self.plan.metadata[image_id] = file, metadata

    def _move(self, old: str, new: str, file: File) -> None:
        self.plan.changes.moves[new] = Transfer(
            old, file._replace(decoder=self._stored[old].decoder)
        )
        if old != new:
            self.plan.moved.add(new)

    def _displace(self, image_id: str, file: File) -> None:
        if self._stored[image_id].path != file.path:
            raise clash(image_id, self._stored[image_id], file)
        self.plan.changes.pruned.append(image_id)

    def _real(self, path: bytes) -> bytes:
        return self._real_folder(dirname(path)) + basename(path)


class _Heirloom:
    """What the records of one content pass on to a further file that has it."""

    def __init__(self, records: list[Record]) -> None:
        labelled = [record for record in records if record.metadata != "{}"]
        self._source = next((record for record in records if record.file), None)
        self._pruned = {record.id: record for record in labelled if not record.file}
        self._givers = [record for record in labelled if record.file] or labelled
        # A placeholder shared by many products says nothing about the next one.
        first, *others = [json.loads(record.metadata) for record in self._givers] or [{}]
        self._shared = {k: v for k, v in first.items() if all(o.get(k, ()) == v for o in others)}

    def for_id(self, image_id: str) -> tuple[Record | None, Json, list[Record]]:
        """A record with the embedding, the metadata, and the pruned records that this uses up."""
        if own := self._pruned.get(image_id):
            return self._source, json.loads(own.metadata), [own]
        only_pruned = len(self._givers) == 1 and not self._givers[0].file
        return self._source, self._shared, self._givers if only_pruned else []


def _real_folder(folder: bytes) -> bytes:
    return realpath(folder).rstrip(b"/") + b"/"


def _with_digests(files: Files) -> Files:
    def digests(some: list[str]) -> Files:
        return {i: files[i]._replace(digest=digest_of(files[i].path)) for i in some}

    return {i: f for part in map_ahead(digests, in_lists(files, 64), 16) for i, f in part.items()}


def _start_of_ids(folder: Path, prefix: str | None) -> str:
    return f"{folder_name(folder) if prefix is None else prefix}/".lstrip("/")


def _printable(image_id: str) -> str:
    return (
        image_id if image_id.isascii() else os.fsencode(image_id).decode(errors="backslashreplace")
    )
