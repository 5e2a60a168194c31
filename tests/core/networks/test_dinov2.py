import json

import numpy as np
import pytest
import torch
import transformers

import backbones
from onstream_core.errors import SettingError
from onstream_core.networks import graphs
from onstream_core.networks.dinov2 import DEFAULTS
from onstream_core.networks.features import LayerFeatures
from onstream_core.networks.int8 import int8_backbone
from onstream_core.networks.torch_model import Preprocessing


def images(side):
    """Noise, grey, and each pure hue, at which the histogram's angle has its edges."""
    plain = np.array([[90] * 3, *(255 * np.eye(3)), *(255 - 255 * np.eye(3)), [0] * 3])
    noise = np.random.default_rng(0).integers(256, size=(2, side, side, 3))
    return np.concatenate([noise, np.tile(plain[:, None, None], (1, side, side, 1))]).astype("u1")


def in_torch(backbone, side):
    with torch.no_grad():
        return LayerFeatures.of(backbone, side)(Preprocessing(side)(torch.tensor(images(side))))


@pytest.mark.parametrize(("side", "with_head"), [(48, False), (22, True)])
def test_unquantised_it_gives_the_features_of_transformers(
    side, with_head, tmp_path, monkeypatch, conversions
):
    monkeypatch.setattr(graphs.Graph, "int8_linear", lambda g, x, w, b: g.Add(g.MatMul(x, w), b))
    backbone = backbones.write_dinov2(tmp_path, with_head=with_head)
    features, patches = int8_backbone(backbone, side)(images(side))
    assert patches is None
    assert features == pytest.approx(in_torch(backbone, side).numpy(), abs=0.01)


def test_in_int8_they_are_close_and_patches_change_none_of_them(dinov2):
    features, patches = int8_backbone(dinov2, 32, patches=True)(images(32))
    assert features == pytest.approx(in_torch(dinov2, 32).numpy(), abs=0.03)
    np.testing.assert_array_equal(features, int8_backbone(dinov2, 32)(images(32))[0])
    assert patches.shape == (10, 8, 8, 32)
    assert 0 < patches.min() < 100 < 156 < patches.max() < 255


def test_damaged_weights_are_named(tmp_path, conversions):
    backbone = backbones.write_dinov2(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(SettingError, match="missing or damaged"):
        int8_backbone(backbone, 32)


def test_a_half_precision_file_may_leave_every_key_to_its_default(tmp_path, conversions):
    usual = transformers.Dinov2Config()
    assert {key: getattr(usual, key) for key in DEFAULTS} == DEFAULTS
    backbone = backbones.write_dinov2(tmp_path)
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=24, image_size=28)
    transformers.Dinov2Model(config).half().save_pretrained(tmp_path)
    given = {"model_type": "dinov2", "hidden_size": 24, "image_size": 28}
    (tmp_path / "config.json").write_text(json.dumps(given))
    features, _ = int8_backbone(backbone, 42)(images(42))
    assert features == pytest.approx(in_torch(backbone, 42).numpy(), abs=0.03)
