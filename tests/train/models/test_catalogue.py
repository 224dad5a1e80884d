import huggingface_hub
import pytest
import timm
import torch

from embed.errors import LookalikeError
from train.config.compose import compose
from train.models.catalogue import look_up
from train.models.encoder import build_encoder


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """One that has been downloaded before."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    look_up.cache_clear()
    (tmp_path / "models--lab--cells/refs").mkdir(parents=True)
    (tmp_path / "models--lab--cells/refs/main").write_text("abc")
    (folder := tmp_path / "models--lab--cells/snapshots/abc").mkdir(parents=True)
    return folder


def test_a_backbone_from_the_hub_has_its_own_shape_weights_and_normalisation(repository):
    published = timm.create_model("test_vit", depth=2, img_size=32)
    config = {"pretrained_cfg": {"mean": (0.1, 0.2, 0.3)}}
    timm.models.save_for_hf(published, repository, config, safe_serialization=True)
    encoder = build_encoder(compose(backbone="hf-hub:lab/cells", size=32))
    images = torch.rand(2, 3, 32, 32)
    normalised = (images - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / encoder.std
    expected = published.forward_head(published.forward_features(normalised), pre_logits=True)
    torch.testing.assert_close(encoder.infer(images), expected)


def test_another_librarys_repository_is_refused(repository):
    (repository / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(LookalikeError, match="not a timm model"):
        look_up("hf-hub:lab/cells")


@pytest.mark.parametrize(
    ("name", "timms"),
    [
        ("facebook/dinov2-small", "vit_small_patch14_dinov2.lvd142m"),
        ("hf-hub:facebook/dinov2-base", "vit_base_patch14_dinov2.lvd142m"),
        ("facebook/dinov2-with-registers-small", "vit_small_patch14_reg4_dinov2.lvd142m"),
    ],
)
def test_timms_name_is_suggested(name, timms):
    with pytest.raises(LookalikeError, match=rf"did you mean {timms}\?"):
        look_up(name)
    assert look_up(f"hf-hub:timm/{timms}") == look_up(timms)
