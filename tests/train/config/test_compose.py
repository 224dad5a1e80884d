import pytest

from embed.errors import LookalikeError
from tests.commands import ROOT
from train.config.compose import compose
from train.models.backbones import side_of


def test_options_win_over_the_file_and_the_file_over_the_recipe(tmp_path):
    file = tmp_path / "saved by notepad.toml"
    file.write_bytes(b'\xef\xbb\xbfmethod = "byol"\r\nrecipe = "paper"\r\nseed = 3\r\ntau = 1\r\n')
    settings = compose(file, seed=4)
    assert (settings.seed, settings.tau, settings.hidden_dim) == (4, 1.0, 4096)


def test_asking_for_epochs_lifts_the_default_time_limit():
    assert compose().minutes
    assert compose(epochs=3).minutes is None
    assert compose(epochs=3, minutes=2).minutes == 2


@pytest.mark.parametrize("file", sorted((ROOT / "configs").glob("*.toml")), ids=lambda f: f.stem)
def test_the_shipped_files_start_from_scratch(file):
    settings = compose(file)
    assert (settings.recipe, settings.pretrained) == ("paper", False)
    assert settings.method in file.stem


def test_declarations_change_every_view():
    options = {"ignore_rotation": True, "ignore_mirroring": False, "ignore_colour": True}
    assert {(v.turn, v.flip, v.hue) for v in compose().views} == {(False, 0.5, 0)}
    assert {(v.turn, v.flip, v.hue) for v in compose(recipe="paper", **options).views} == {
        (True, 0, 0.5)
    }


def test_swavs_imagenet_run():
    settings = compose(ROOT / "configs/imagenet-swav.toml")
    assert [(v.count, side_of(v, settings)) for v in settings.views] == [(2, 224), (6, 96)]
    assert settings.learning_rate * settings.batch_size / 256 == pytest.approx(4.8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epocs = 3", "did you mean 'epochs'"),
        ("epochs = 2.5", "epochs must be a valid integer, not 2.5"),
        ("epochs = true", "epochs must be a valid integer"),
        ("epochs = 0", "epochs must be greater than or equal to 1"),
        ("learning_rate = nan", "learning_rate must"),
        ('pretrained = "no"', "pretrained must be a valid boolean"),
        ('method = "simclr"', "swav or byol"),
        ("tau = 0.9", "byol alone"),
        ("epochs: 3", "line 1"),
        ("[views]", "views must be a valid array"),
        ("[[views]]\ncount = 2\ngray = 0.1", "did you mean 'grey'"),
        ("[[views]]\ncount = 2\narea = 0.5", "area must be a valid array"),
        ("[[views]]\ncount = 2\narea = [1, 0.5]", "smaller share first"),
        ("[[views]]\ncount = 1", "two of full size"),
        ('method = "byol"\n[[views]]\ncount = 3', "2 views"),
    ],
)
def test_a_mistake_is_named(text, cause, tmp_path):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(LookalikeError, match=cause):
        compose(tmp_path / "settings.toml")
