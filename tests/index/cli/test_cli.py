import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from embed.model import all_models
from index.cli import main
from tests.commands import call, python
from tests.toy_model import expected_embedding, write_noise, write_toy_model


def test_embed_writes_ids_and_embeddings_and_names_the_broken(tmp_path, capsys):
    write_toy_model()
    paths = [write_noise(tmp_path / f"in/{name}.png", ord(name)) for name in "ac"]
    (tmp_path / "in/b\x1b[2J.png").write_text("?")
    status, _, notes = call(main, capsys, "embed", tmp_path / "in", "--out", tmp_path / "out.npz")
    assert status == 0
    assert "on cpu" in notes or "on cuda" in notes
    assert r"b\x1b[2J.png: it is not a JPEG" in notes
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["ids"].tolist() == ["in/a.png", "in/c.png"]
        np.testing.assert_allclose(
            arrays["embeddings"], [*map(expected_embedding, paths)], atol=1e-5
        )


def test_the_tables_show_what_the_json_holds(patterns, capsys):
    write_toy_model("first")
    write_toy_model("second", seed=1)
    assert call(main, capsys, "add", patterns)[1].startswith("72 added")
    for command, shown in [
        (["search", patterns / "dots/003.png"], lambda j: j["results"][9]["id"]),
        (["clusters"], lambda j: j["clusters"][0]["examples"][0]),
        (["info"], lambda j: j["model"]["fingerprint"]),
        (
            ["eval", patterns, "--model", "first", "--model", "second"],
            lambda j: f"second  {j['models'][1]['p_at_10']:.1f}",
        ),
    ]:
        facts = json.loads(call(main, capsys, *command, "--json")[1])
        assert shown(facts) in call(main, capsys, *command)[1]


def test_a_folder_with_nothing_new_loads_neither_the_model_nor_the_index(patterns, capsys):
    write_toy_model()
    call(main, capsys, "add", patterns)
    done = python("index", "add", patterns, PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
    assert "72 unchanged" in done.stdout
    assert loaded & {"faiss", "onnxruntime", "sqlite3"} == {"sqlite3"}


def test_add_with_bands_binds_the_collection_to_a_model_that_has_them(tmp_path, capsys):
    write_toy_model()
    reference, folder = write_noise(tmp_path / "a.png", 0), tmp_path / "tiles"
    red, green, blue = np.moveaxis(np.asarray(Image.open(reference)), 2, 0)
    folder.mkdir()
    planes = np.stack([~red, blue, green, ~blue, red])
    tifffile.imwrite(folder / "a.tif", planes, planarconfig="separate", photometric="minisblack")
    for options in ([], [], ["--model", "toy"]):
        assert call(main, capsys, "add", folder, "--bands", "5,3,2", *options)[0] == 0
    vector = json.dumps(expected_embedding(reference).tolist())
    assert "tiles/a.tif" in call(main, capsys, "search", "--vector", vector, "--min-score", 0.99)[1]
    assert [model.name for model in all_models()] == ["toy", "toy-bands-5-3-2"]
    assert "migrate --model" in call(main, capsys, "add", folder, "--bands", "1")[2]


def test_make_run_is_told_whether_a_folder_is_new(patterns, tmp_path, capsys):
    write_toy_model()
    assert call(main, capsys, "place", patterns)[1] == "new default\n"
    call(main, capsys, "add", patterns)
    assert call(main, capsys, "place", patterns)[1] == "old default\n"
    other = write_noise(tmp_path / "my birds/a.png", 0).parent
    assert call(main, capsys, "place", other)[1] == "new my-birds\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "nowhere"], "does not exist"),
        (["add", "empty"], "no images"),
        (["add", "flat", "--model", "other"], "no model 'other'"),
        (["add", "flat", "--modle", "toy"], "--model"),
        (["search", "flat/a.png"], "lookalike-index add"),
        (["embed", "flat", "--out", "a.csv"], ".npz"),
        (["eval", "flat"], "subfolder for each class"),
        (["info", "--collection", "typo"], "no collection 'typo'"),
    ],
)
def test_mistakes_get_one_line(arguments, cause, tmp_path, home, monkeypatch, capsys):
    write_toy_model()
    write_noise(tmp_path / "flat/a.png", 0)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    status, _, error = call(main, capsys, *arguments)
    assert status != 0
    assert cause in error
    assert error.count("\n") == 1
    assert not (home / "collections").exists()


def test_changing_and_reviewing_a_collection(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        status, output, notes = call(main, capsys, *arguments)
        assert status == 0, notes
        return output

    write_toy_model()
    monkeypatch.chdir(tmp_path)
    paths = [write_noise(tmp_path / f"in/{n}.png", n) for n in range(4)]
    (tmp_path / "m.csv").write_text("file,year\n1.png,2020\n2.png,2024\n9.png,1\n")
    assert "1 rows name no image, such as '9.png'" in run("add", "in", "--metadata", "m.csv")
    run("upsert", "123", paths[1], "--metadata", '{"year": 2030}')
    found = run("search", "--id", "in/1.png", "--filter", '{"year": {"$gt": 2020}}')
    assert [line.split()[1] for line in found.splitlines()] == ["123", "in/2.png"]
    vector = json.dumps(expected_embedding(paths[3]).tolist())
    assert run("search", "--vector", vector, "--min-score", 0.99).split() == ["1.0000", "in/3.png"]
    size = f"8 × 8  {paths[1].stat().st_size} bytes"
    assert run("duplicates").startswith(
        f"in/1.png       {size}  best\n123            {size}  identical"
    )
    assert len(run("outliers", "--limit", 2).splitlines()) == 2
    assert run("remove", "123", "unknown") == "1 of 2 removed\n"
    paths[0].unlink()
    assert "1 removed" in run("add", "in", "--prune")
    write_toy_model("newer", seed=1)
    assert "newer" in run("migrate")
    assert "toy" in run("migrate", "--rollback")
    assert "for 2 images" in run("metadata", "m.csv")
    assert run("export", "--out", "all.parquet").startswith("3 embeddings")
