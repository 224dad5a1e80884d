"""Whole runs from pretrained weights, and what they keep."""

import base64
import io
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file

from embed.embedder import Embedder
from embed.evaluation.labels import find_labelled
from embed.evaluation.metrics import Labelled, retrieval
from embed.model import load_model
from embed.runtime.session import Session
from embed.system.home import folder_of
from index.models import remove_models
from tests.commands import call
from tests.train.models.read_out import read_out_of
from train import export, run
from train.adapt import prepare
from train.engine.run_folder import load_run, load_tensors


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("weights") / "weights.safetensors"
    save_file(timm.create_model("test_vit", img_size=32).state_dict(), file)
    return file


@pytest.fixture
def adapt(weights, capsys):
    def train(images, *options):
        common = "--backbone", "test_vit", "--weights", weights, "--no-bf16", "--batch-size", 16
        status, _, notes = call(run.main, capsys, images, *common, "--epochs", 3, *options)
        assert status == 0, notes
        model = load_model()
        return model, load_tensors(load_run(model.name).result), notes

    return train


def test_a_run_goes_on_from_a_model_and_exports_for_timm(adapt, patterns, tmp_path, capsys):
    first, kept, _ = adapt(patterns, "--size", 32, "--adaptation", 1, "--learning-rate", 0.01)
    options = "--from", first.name, "--epochs", 1, "--adaptation", 0, "--no-bf16"
    assert call(run.main, capsys, patterns, *options)[0] == 0
    second = load_tensors(load_run(load_model().name).result)
    assert load_model().name != first.name
    torch.testing.assert_close(second["weights"], kept["weights"], rtol=0, atol=0)
    refused = call(run.main, capsys, patterns, *options, "--backbone", "resnet18")
    assert "has its own backbone" in refused[2]

    options = first.name, "--format", "timm", "--out", tmp_path / "net"
    assert call(export.main, capsys, *options)[0] == 0
    net = timm.create_model(f"local-dir:{tmp_path / 'net'}", pretrained=True)
    weights = {f"backbone.{key}": value for key, value in net.state_dict().items()}
    torch.testing.assert_close(weights, {key: kept["weights"][key] for key in weights})
    assert net(torch.zeros(1, *net.pretrained_cfg["input_size"])).shape == (1, first.dim)
    assert "exists already" in call(export.main, capsys, *options)[2]

    assert [model["run"] for model in remove_models(prune=True)["removed"]] == [first.name]
    assert not folder_of("run", first.name).exists()


@pytest.mark.parametrize(("method", "as_sheet"), [("swav", True), ("byol", False)])
def test_a_few_labels_say_what_alike_means(adapt, tmp_path, method, as_sheet):
    """The images differ most in their red and green, and the labels are about their blue."""
    rng, (pool, labelled) = np.random.default_rng(0), (tmp_path / "pool", tmp_path / "labelled")
    pixels = rng.integers(40, 200, size=(160, 1, 1, 3)) + rng.integers(8, size=(160, 32, 32, 3))
    pixels[..., 2] = 100 + 40 * (np.arange(160) % 2)[:, None, None]
    pixels, rows = pixels.astype(np.uint8), ["note;file;Label"]
    for n in range(100):
        folder = labelled / "ab"[n % 2] if n < 20 and not as_sheet else pool
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[n]).save(folder / f"{n}.png")
        rows.append(f"x;{n}.png;{'ab'[n % 2] * (n < 20)}")
    (sheet := tmp_path / "labels.csv").write_text("\r\n".join(rows), "utf-8-sig")

    def run_with(*options):
        model, result, _ = adapt(
            pool, "--method", method, "--size", 32, "--adaptation", 1, *options
        )
        unseen = Session(model.file("fp32"))(pixels[100:]).embeddings
        return retrieval(Labelled(unseen, np.arange(60) % 2))[1], result["held_out"]

    (without, _), (taught, held_out) = (
        run_with(),
        run_with("--labels", sheet if as_sheet else labelled),
    )
    assert taught > without + 5
    assert [*held_out.values()] == sorted(held_out.values())
    assert str(tmp_path) not in str(load_model().provenance)


def test_the_model_is_the_average_of_start_and_end_under_the_metric(
    adapt, weights, patterns, capsys
):
    options = "--size", 32, "--adaptation", 0.25, "--learning-rate", 0.01
    model, result, _ = adapt(patterns, *options, "--read-out", 1, "--kept-patches", 2)
    start, end = load_file(weights), load_run(model.name).load_checkpoint()["method"]
    net = timm.create_model("test_vit", img_size=32, num_classes=0).eval()
    net.load_state_dict(
        {key: 0.75 * start[key] + 0.25 * end[f"encoder.backbone.{key}"] for key in net.state_dict()}
    )
    pixels = np.stack([np.asarray(Image.open(path)) for path in find_labelled(patterns)])
    with torch.no_grad():
        features = read_out_of(net, torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
    expected = F.normalize(F.linear(features, **result["metric"]))
    assert not torch.equal(net.blocks[-1].mlp.fc1.weight, start["blocks.5.mlp.fc1.weight"])
    # What the run made of its cached tokens is what the model makes of the images.
    assert (F.normalize(result["after"]) @ expected.T).amax(dim=1).min() > 0.999
    outputs = Session(model.file("fp32"))(pixels)
    np.testing.assert_allclose(outputs.embeddings, expected, atol=1e-3)
    assert len({*outputs.scores.argmax(axis=1)}) == model.prototypes > 1

    assert call(export.main, capsys, model.name)[0] == 0
    assert load_model().name != model.name
    assert load_model().fingerprint == model.fingerprint  # and so are the clusters' ids


@pytest.mark.parametrize("method", ["swav", "byol"])
def test_a_backbone_with_nothing_to_learn_is_kept_at_full_size(
    method, adapt, weights, patterns, monkeypatch
):
    monkeypatch.setattr(prepare, "confusion", lambda features: 0.01)
    model, result, notes = adapt(patterns, "--method", method)
    assert "--adaptation 1" in notes
    assert model.preprocessing.size == 224
    assert (model.prototypes > 0) == (method == "swav")
    for key, value in load_file(weights).items():
        if key.startswith("blocks."):
            assert torch.equal(result["weights"][f"backbone.{key}"], value)


def test_labels_choose_the_best_checkpoint_and_change_no_weight(adapt, patterns):
    options = patterns, "--size", 32, "--adaptation", 1, "--learning-rate", 0.01, "--read-out", 1
    unjudged, _, _ = adapt(*options)
    model, result, _ = adapt(*options, "--eval", patterns)
    assert {"start", "first third", "second third", "end"} < {*result["scores"]}
    ends = (load_run(m.name).load_checkpoint()["method"] for m in (model, unjudged))
    torch.testing.assert_close(*ends, rtol=0, atol=0)

    classes = find_labelled(patterns)
    labels = np.unique([*classes.values()], return_inverse=True)[1]
    pixels = np.stack([np.asarray(Image.open(path)) for path in classes])
    served = Session(model.file("fp32"))(pixels).embeddings
    best = max(result["scores"].values())
    assert retrieval(Labelled(served, labels))[0] == pytest.approx(best, abs=0.3)
    assert str(patterns) not in str(model.provenance)
    assert f"{best:.1f}" in load_run(model.name).report.read_text()


def test_labels_keep_the_start_when_training_does_harm(adapt, patterns, tmp_path, capsys, weights):
    """The classes here are colours, and the views teach the model to ignore colour."""
    rng = np.random.default_rng(0)
    for number in range(48):
        colour = np.roll([200, 60, 60], number % 3) + rng.normal(0, 30, (32, 32, 3))
        (folder := tmp_path / f"colours/{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(colour.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    options = "--size", 32, "--adaptation", 1, "--ignore-colour", "--learning-rate", 0.05
    options += "--read-out", 1
    model, result, _ = adapt(patterns, *options, "--eval", tmp_path / "colours")
    assert result["scores"]["start"] == 100
    assert model.provenance["checkpoint"] == "start"
    assert Embedder(model, "cpu").precision == "fp32"

    stock = "--stock", "test_vit", "--weights", weights, "--size", 32
    assert call(export.main, capsys, *stock)[0] == 0
    image = [tmp_path / "colours/0/0.png"]
    ours, theirs = (Embedder(m).embed(image).embeddings[0] for m in (model, load_model()))
    assert ours @ theirs > 0.9999


def test_the_report_is_one_file(adapt, patterns, tmp_path):
    images = shutil.copytree(patterns, tmp_path / "<b>old & new")
    model, result, notes = adapt(images, "--size", 32, "--kept-patches", 0)
    report = load_run(model.name).report
    assert str(report) in notes
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := report.read_text("utf-8"))

    assert re.search(
        rf'"verdict">The new model is .*{result["evidence"]["steady_after"]:.0%}', page
    )
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    assert {"loss", "effective rank"} < {attributes.get("aria-label") for _, attributes in tags}
    assert re.findall(r"Members of cluster (\d+)", page) == [*map(str, range(model.prototypes))]
    pictures = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(pictures) == 6 * 3 + model.prototypes
    for picture in pictures:
        data = base64.b64decode(picture.removeprefix("data:image/jpeg;base64,"))
        assert np.asarray(Image.open(io.BytesIO(data))).std() > 10
