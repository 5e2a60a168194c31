import colorsys

import pytest
import torch

import backbones
from onstream_core.networks import pooling
from onstream_core.networks.features import LayerFeatures, colour_histogram, pool
from onstream_core.networks.pretrained import Pretrained


@pytest.mark.parametrize(("hue", "saturation"), [(0, 5), (5, 2), (16, 1), (31, 4)])
def test_a_plain_colour_falls_in_its_own_bin(hue, saturation):
    rgb = torch.tensor(colorsys.hsv_to_rgb(hue / 32, saturation / 5, 1))
    histogram = colour_histogram(rgb.view(1, 3, 1, 1).expand(1, 3, 8, 8)).view(32, 6, 2)
    assert (
        histogram[(hue + 16) % 32, saturation, 1] / histogram.sum() > 0.85
    )  # An angle is not quite HSV.


def test_tokens_are_pooled_as_a_map_is_and_the_middle_counts_most():
    layer = torch.eye(9).view(1, 9, 3, 3)  # Each channel is lit at one place.
    with_class_token = torch.cat([torch.full((1, 1, 9), 99), torch.eye(9)[None]], 1)
    torch.testing.assert_close(pool(with_class_token), pool(layer))
    assert (pool(layer).argmax(), pool(layer).sum()) == (4, pytest.approx(1))


@pytest.mark.parametrize(
    ("kind", "size", "widths"), [("vit", 8, [16, 16, 16]), ("resnet", 16, [96, 32, 48, 192, 96])]
)
def test_the_blocks_are_the_output_the_inner_layers_and_colour(kind, size, widths, request):
    folder = request.getfixturevalue(kind)
    network, images = LayerFeatures.of(folder, size), torch.randn(2, 3, size, size).clamp(-2, 2)
    assert network.widths() == [*widths, 384]
    output = torch.nn.functional.normalize(Pretrained.load(folder).eval()(images))
    torch.testing.assert_close(network(images)[:, : widths[0]], output)


def test_deep_layers_are_left_out_of_a_wide_backbone(resnet, monkeypatch):
    monkeypatch.setattr(pooling, "MAX_INNER_WIDTH", 100)
    assert LayerFeatures.of(resnet, 16).widths() == [96, 32, 48, 384]


def test_a_backbone_that_hides_its_layers_gives_its_output_and_colour(tmp_path, monkeypatch):
    monkeypatch.delattr("timm.models.ResNet.forward_intermediates")
    assert LayerFeatures.of(backbones.write_timm(tmp_path), 16).widths() == [96, 384]
