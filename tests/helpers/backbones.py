"""Tiny pretrained backbones, as folders."""

import json

import safetensors.torch
import torch

MEAN, STD = [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]


def write_vit(folder):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, num_hidden_layers=2, hidden_dropout_prob=0.5, **sizes
    )
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    usual = {"size": {"height": 8, "width": 8}, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual))
    return str(folder)


def write_dinov2(folder, side=32, with_head=False):
    """Its layers are far from the identity, so that a mistake in any of them shows."""
    import transformers

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 4, "mlp_ratio": 2}
    config = transformers.Dinov2Config(image_size=48, patch_size=4, **sizes)
    torch.manual_seed(0)
    kind = transformers.Dinov2ForImageClassification if with_head else transformers.Dinov2Model
    network = kind(config)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    network.save_pretrained(folder)
    usual = {"crop_size": {"height": side, "width": side}, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual))
    return str(folder)


def write_timm(folder, architecture="test_resnet", side=16):
    import timm

    torch.manual_seed(0)
    safetensors.torch.save_model(timm.create_model(architecture), folder / "model.safetensors")
    usual = {"input_size": [3, side, side], "mean": MEAN, "std": STD}
    config = {"architecture": architecture, "pretrained_cfg": usual}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)
