import json
from dataclasses import replace

import pytest

from embed.decode import Preprocessing
from embed.errors import LookalikeError
from embed.images.levels import Levels
from embed.model import all_models, load_model
from tests.toy_model import write_toy_model


def test_only_a_model_with_bands_needs_format_2(home):
    plain, folder = write_toy_model(), home / "models" / "toy"
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format"] == 1
    assert set(manifest["preprocessing"]) == {"size", "levels", "depth_rule"}
    banded = replace(plain, preprocessing=Preprocessing(8, Levels(1, 9), bands=(8, 4, 3)))
    banded.write_manifest(folder)
    assert json.loads((folder / "manifest.json").read_text())["format"] == 2
    assert load_model() == banded


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: "",
        lambda fields: "[1]",
        lambda fields: "7",
        lambda fields: json.dumps(fields | {"created": None}),
        lambda fields: json.dumps(fields | {"preprocessing": None}),
        lambda fields: json.dumps(fields | {"format": 99}),
    ],
)
def test_a_damaged_manifest_is_named_once_and_skipped(damage, home, capsys):
    sound, _ = write_toy_model("sound"), write_toy_model("newer")
    manifest = home / "models" / "newer" / "manifest.json"
    manifest.write_text(damage(json.loads(manifest.read_text())))
    assert all_models() == [load_model()] == [sound]
    [note] = capsys.readouterr().err.splitlines()
    assert str(manifest) in note
    with pytest.raises(LookalikeError, match="newer"):
        load_model("newer")


def test_a_users_own_folders_are_passed_by(home, capsys):
    model = write_toy_model()
    for name in ("empty", "app", "odd/manifest.json"):
        (home / "models" / name).mkdir(parents=True)
    (home / "models" / "app" / "manifest.json").write_text('{"name": "my app", "format": "web"}')
    assert all_models() == [model]
    assert capsys.readouterr().err == ""
