"""An image is its content as well as its path: moves, renames, copies, links and prunes."""

import os
import random
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from embed.embedder import Embedder
from embed.errors import LookalikeError
from index.cli import main
from index.collection import Collection
from tests.commands import call
from tests.toy_model import noise, noise_embedding, write_noise, write_toy_model


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def embedded(monkeypatch):
    """How many images each batch that went through the model had."""
    sizes, run = [], Embedder.run
    monkeypatch.setattr(Embedder, "run", lambda e, p: sizes.append(len(p)) or run(e, p))
    return sizes


def add_labelled(collection, files, folder="p"):
    """`files` gives the seed of each path's picture, which also becomes its label."""
    for name, seed in files.items():
        write_noise(Path(folder, name), seed)
    collection.add(Path(folder))
    for name, seed in files.items():
        collection.upsert(f"{Path(folder).name}/{name}", metadata={"n": seed})


def labels(collection):
    results = collection.search(vector=noise_embedding(0), k=1000)["results"]
    return {result["id"]: result["metadata"].get("n") for result in results}


def assert_shows(collection, image_id, seed):
    results = collection.search(vector=noise_embedding(seed), k=1000, min_score=0.9999)["results"]
    assert image_id in [result["id"] for result in results]


def move(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(source).rename(target)


@pytest.mark.parametrize("prune", [False, True])
def test_a_moved_file_keeps_its_metadata_and_its_embedding(anywhere, embedded, prune):
    add_labelled(anywhere, {"inbox/a.png": 1, "b.png": 2})
    embedded.clear()
    move("p/inbox/a.png", "p/done/a.png")
    counts = anywhere.add(Path("p"), prune=prune)
    assert (counts["moved"], counts["added"], counts["removed"], embedded) == (1, 0, 0, [])
    assert labels(anywhere) == {"p/done/a.png": 1, "p/b.png": 2}
    assert anywhere.original("p/done/a.png") == Path("p/done/a.png").absolute()


def test_a_renamed_folder_takes_along_what_was_edited_or_deleted(anywhere, embedded):
    add_labelled(anywhere, {f"{n % 2}/{n}.png": n for n in range(6)})
    embedded.clear()
    move("p", "elsewhere/q")
    write_noise(Path("elsewhere/q/0/0.png"), 50)
    Path("elsewhere/q/1/1.png").unlink()
    assert anywhere.holds(Path("elsewhere/q"))
    anywhere.add(Path("elsewhere/q"))
    assert (labels(anywhere), embedded) == ({f"q/{n % 2}/{n}.png": n for n in range(6)}, [1])
    assert_shows(anywhere, "q/0/0.png", 50)
    assert anywhere.add(Path("elsewhere/q"), prune=True)["removed"] == 1


def test_labels_follow_renumbered_files_of_one_size_and_time(anywhere):
    for n in range(4):
        Path("p").mkdir(exist_ok=True)
        Image.open(noise(n).file).save(f"p/{n}.bmp")
        os.utime(f"p/{n}.bmp", (1, 1))
    anywhere.add(Path("p"))
    for n in range(4):
        anywhere.upsert(f"p/{n}.bmp", metadata={"n": n})
    for n in reversed(range(4)):
        move(f"p/{n}.bmp", f"p/{n + 1}.bmp")
    Image.open(noise(9).file).save("p/0.bmp")
    anywhere.add(Path("p"))
    assert labels(anywhere) == {"p/0.bmp": None} | {f"p/{n + 1}.bmp": n for n in range(4)}
    for n in range(4):
        assert_shows(anywhere, f"p/{n + 1}.bmp", n)


def test_metadata_outlasts_a_prune_but_not_a_remove(anywhere):
    add_labelled(anywhere, {"a.png": 1, "b.png": 2})
    move("p/a.png", "q/z.png")
    assert anywhere.add(Path("p"), prune=True)["removed"] == 1
    anywhere.add(Path("q"))
    assert labels(anywhere) == {"p/b.png": 2, "q/z.png": 1}
    anywhere.delete(["q/z.png"])
    anywhere.add(Path("q"))
    assert labels(anywhere) == {"p/b.png": 2, "q/z.png": None}


def test_twins_keep_their_own_metadata_and_pass_on_only_what_they_share(anywhere, embedded):
    add_labelled(anywhere, {"x/a.png": 1, "x/b.png": 1, "c.png": 2})
    anywhere.upsert("p/x/a.png", metadata={"sku": "a"})
    anywhere.upsert("p/x/b.png", metadata={"sku": "b"})
    embedded.clear()
    move("p/x/a.png", "p/z/a.png")
    move("p/x/b.png", "p/y/b.png")
    shutil.copy("p/z/a.png", "p/new.png")
    anywhere.add(Path("p"))
    assert embedded == []
    found = anywhere.search(noise(1), min_score=0.9999)["results"]
    assert {result["id"]: result["metadata"] for result in found} == {
        "p/z/a.png": {"n": 1, "sku": "a"},
        "p/y/b.png": {"n": 1, "sku": "b"},
        "p/new.png": {"n": 1},
    }
    assert sum(cluster["size"] for cluster in anywhere.clusters()["clusters"]) == 4


def test_a_backup_of_a_folder_takes_nothing_from_the_original(anywhere):
    add_labelled(anywhere, {f"{n}.png": n for n in range(3)})
    shutil.copytree("p", "backup/p")
    Path("backup/p/0.png").unlink()
    counts = anywhere.add(Path("backup/p"), prune=True)
    assert (counts["aliased"], counts["removed"]) == (2, 0)
    assert labels(anywhere) == {f"p/{n}.png": n for n in range(3)}
    assert anywhere.original("p/1.png") == Path("p/1.png").absolute()


def test_a_second_card_that_shares_one_file_is_another_folder(anywhere):
    add_labelled(anywhere, {f"{n}.png": n for n in range(3)}, "first/DCIM")
    before = labels(anywhere)
    move("first", "unplugged")
    for n, seed in enumerate([0, 11, 12]):
        write_noise(Path(f"second/DCIM/{n}.png"), seed)
    with pytest.raises(LookalikeError, match="--prefix"):
        anywhere.add(Path("second/DCIM"))
    assert labels(anywhere) == before
    anywhere.add(Path("second/DCIM"), prefix="b", prune=True)
    assert labels(anywhere) == before | {"b/0.png": 0, "b/1.png": None, "b/2.png": None}


def test_prune_spares_an_empty_subfolder_and_names_the_command_that_drops_it(name, capsys):
    write_toy_model()
    with Collection.create(name) as collection:
        files = {"a.png": 1, "my drive/x/b.png": 2, "my drive/c.png": 3, "gone/d.png": 4}
        add_labelled(collection, files)
        shutil.rmtree("p/gone")
        move("p/my drive", "unplugged")
        Path("p/my drive").mkdir()
        output = call(main, capsys, "add", "p", "--prune", "--collection", name)[1]
        assert labels(collection) == {"p/a.png": 1, "p/my drive/x/b.png": 2, "p/my drive/c.png": 3}
        assert "2 spared" in output
        assert call(main, capsys, *shlex.split(output.split("`")[1])[1:])[1] == "2 removed\n"
        assert labels(collection) == {"p/a.png": 1}


@pytest.mark.parametrize("first", ["top", "top/p", "top/p/sub", "links"])
def test_a_file_is_indexed_once_by_whichever_way_it_is_reached(anywhere, first):
    for n, name in enumerate(["a.png", "p/b.png", "p/sub/c.png", "p/sub/d.png"]):
        write_noise(Path("top", name), n)
    Path("links").mkdir()
    Path("links/sub").symlink_to("../top/p/sub")
    anywhere.add(Path(first))
    before = labels(anywhere)
    write_noise(Path("top/p/sub/c.png"), 50)
    Path("top/p/a-link").symlink_to("sub")
    for folder in ("top/p/sub", "links", "top", "top/p"):
        anywhere.add(Path(folder), prune=True)
    assert len(anywhere) == 4
    assert before.keys() <= labels(anywhere).keys()
    assert_shows(anywhere, next(i for i in before if i.endswith("c.png")), 50)


def test_a_migration_does_not_take_another_picture_for_the_stored_one(empty):
    add_labelled(empty, {"a.png": 1, "b.png": 2})
    write_toy_model("newer", seed=1)
    for source, target in ("a", "c"), ("b", "a"), ("c", "b"):
        move(f"p/{source}.png", f"p/{target}.png")
    with pytest.raises(LookalikeError, match=r"has changed.*`add"):
        empty.migrate()
    empty.add(Path("p"))
    empty.migrate()
    [best] = empty.search(noise(1), k=1)["results"]
    assert (best["id"], best["metadata"]) == ("p/b.png", {"n": 1})


def test_what_is_no_image_is_counted_by_suffix(empty, capsys):
    write_noise(Path("p/a.png"), 0)
    for name in ("a.txt", "b.TXT", "c.cr2", "README"):
        Path("p", name).write_text("?")
    assert empty.add(Path("p"))["passed_over"] == {".txt": 2, ".cr2": 1, "": 1}
    assert "2 .txt, 1 without a suffix, 1 .cr2" in call(main, capsys, "add", "p")[1]
    assert "2 .txt" in call(main, capsys, "embed", "p", "--out", "all.npz")[2]


class Folder:
    """A plain model: each path has a picture, and the label that its owner would expect."""

    def __init__(self, rng):
        self.rng, self.root, self.files, self.serial = rng, Path("root0"), {}, 0
        self.edited, self.shifted = set(), set()  # pictures, since the last add

    def new(self):
        self.serial += 1
        return self.serial

    def free_name(self, taken=()):
        names = (f"{folder}{n}.png" for folder in ("", "a/", "b/", "a/c/") for n in range(30))
        return self.rng.choice([n for n in names if n not in self.files and n not in taken])

    def create(self, taken):
        name, picture = self.free_name(taken), self.new()
        write_noise(self.root / name, picture)
        self.files[name] = picture, None

    def change(self, action):
        name, other = self.rng.sample(sorted(self.files), 2)
        picture, label = self.files[name]
        # Between two adds, nothing can follow a picture that has both changed and moved.
        if {picture, self.files[other][0]} & self.edited or (
            action == "edit" and picture in self.shifted
        ):
            return
        self.shifted |= {picture, self.files[other][0]}
        match action:
            case "move" | "copy":
                target = self.free_name()
                (self.root / target).parent.mkdir(parents=True, exist_ok=True)
                (shutil.copy2 if action == "copy" else move)(self.root / name, self.root / target)
                self.files[target] = self.files[name] if action == "copy" else self.files.pop(name)
            case "swap":
                move(self.root / name, "aside")
                move(self.root / other, self.root / name)
                move("aside", self.root / other)
                self.files[name], self.files[other] = self.files[other], self.files[name]
            case "overwrite":
                move(self.root / name, self.root / other)
                self.files[other] = self.files.pop(name)
            case "delete":
                (self.root / name).unlink()
                del self.files[name]
            case "edit":
                self.files[name] = self.new(), label
                write_noise(self.root / name, self.serial)
                self.edited |= {picture, self.serial}


@pytest.mark.parametrize(
    ("name", "seed"),
    [*(("local", seed) for seed in range(int(os.environ.get("SEEDS", 6)))), ("milvus", 0)],
    indirect=["name"],
)
def test_random_changes_never_lose_or_misplace_metadata(anywhere, name, seed):
    rng = random.Random(seed)
    folder = Folder(rng)
    for turn in range(25 if name == "default" else 8):
        for _ in range(rng.randrange(4) if turn else 0):
            folder.change(rng.choice(["move", "copy", "swap", "overwrite", "delete", "edit"]))
        # A new picture in the place of a deleted one would be an edit.
        stored = {image_id.partition("/")[2] for image_id in labels(anywhere)}
        while len(folder.files) < 12:
            folder.create(stored)
        if rng.random() < 0.2 and len(stored) < 16:
            folder.root = folder.root.rename(f"root{folder.new()}")

        prune = rng.random() < 0.7
        for emptied in anywhere.add(folder.root, prune=prune)["spared"]:
            anywhere.delete_folder(Path(emptied))
        expected = {f"{folder.root}/{path}": label for path, (_, label) in folder.files.items()}
        found = labels(anywhere)
        assert {i: found[i] for i in found if prune or i in expected} == expected
        for path, (picture, label) in folder.files.items():
            if picture in folder.shifted | folder.edited or label is None:
                assert_shows(anywhere, f"{folder.root}/{path}", picture)
            if label is None:
                anywhere.upsert(f"{folder.root}/{path}", metadata={"n": picture})
                folder.files[path] = picture, picture
        folder.edited, folder.shifted = set(), set()
