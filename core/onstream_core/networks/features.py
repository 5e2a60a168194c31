"""A frozen backbone's features in torch, as `pooling.py` lays them out."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from onstream_core.networks.hub import is_dinov2, wrong_size
from onstream_core.networks.pooling import HUES, SATURATIONS, VALUES, bell, pooled_layers
from onstream_core.networks.pretrained import MEAN, STD, Pretrained


class LayerFeatures(Pretrained):
    """Its blueprint's `layers` are the indices of the inner layers that it pools."""

    @classmethod
    def of(cls, name: str, size: int) -> Self:
        loaded = Pretrained.load(name)
        network = cls(loaded.blueprint | {"size": size, "layers": []}, loaded.body).eval()
        network.blueprint["layers"] = network._choose_layers(name)
        return network

    @torch.no_grad()
    def widths(self) -> list[int]:
        """The width of each block. The last one is colour."""
        return [block.shape[1] for block in self.blocks(self._blank())]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.blocks(images), 1)

    def blocks(self, images: Tensor) -> list[Tensor]:
        return self.blocks_and_layers(images)[0]

    def blocks_and_layers(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Also returns all inner layers as maps [n, channels, h, w], if the backbone shows them."""
        if chosen := self.blueprint["layers"]:
            output, layers = self._output_and_layers(images)
        else:
            output, layers = super().forward(images), []
        if is_dinov2(self.blueprint):  # Its second half is the mean patch, which a layer repeats.
            output = output[:, : output.shape[1] // 2]
        inner = (pool(layers[n]) for n in chosen)
        blocks = output, *inner, colour_histogram(images * STD + MEAN).sqrt()
        return [nn.functional.normalize(block) for block in blocks], [*map(_as_map, layers)]

    def _output_and_layers(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        images = images * self.scale + self.shift
        if self.blueprint["library"] == "timm":
            last, states = self.body.forward_intermediates(images)  # type: ignore[operator]
            return self.body.forward_head(last), states  # type: ignore[operator]
        output = self.body(images, output_hidden_states=True)
        return output.logits, [*output.hidden_states[1:]]  # The first is the embedding.

    @torch.no_grad()
    def _choose_layers(self, name: str) -> list[int]:
        try:
            expected = super().forward(self._blank())
        except (ValueError, RuntimeError, AssertionError) as error:
            raise wrong_size(name, self.blueprint["size"]) from error
        try:
            output, states = self._output_and_layers(self._blank())
            torch.testing.assert_close(output, expected, rtol=1e-3, atol=1e-3)
            return pooled_layers([pool(state).shape[1] for state in states])
        except Exception:  # This architecture does not show its layers in a form that we know.
            return []

    def _blank(self) -> Tensor:
        side = self.blueprint["size"]
        return torch.zeros(1, 3, side, side, device=self.scale.device)


def pool(layer: Tensor) -> Tensor:
    """Averages a layer over the image, with most weight on the middle."""
    layer = _as_map(layer)
    return (layer * layer.new_tensor(bell(*layer.shape[2:]).tolist())).sum((2, 3))


def _as_map(layer: Tensor) -> Tensor:
    """Takes a map [n, channels, h, w], or tokens [n, tokens, channels] that end with patches."""
    if layer.ndim != 3:
        return layer
    side = math.isqrt(layer.shape[1])
    patches: Tensor = layer[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    return patches


def colour_histogram(images: Tensor) -> Tensor:
    """RGB [n, 3, h, w] in 0…1 → an HSV histogram of the middle three quarters of each side.

    Each pixel is shared between its nearest bins, so a small change of light is a small change.
    """
    margin = images.shape[2] // 8
    rgb = images[:, :, margin:-margin:2, margin:-margin:2].flatten(2)
    red, green, blue = rgb.unbind(1)
    value = rgb.amax(1)
    saturation = (value - rgb.amin(1)) / (value + 1e-3)
    # A grey pixel has no hue. The offset calls it red, whatever rounding does to its channels.
    angle = torch.atan2(math.sqrt(3) * (green - blue), 2 * red - green - blue + 1e-3)
    turns = _distances(angle / math.tau * HUES + HUES / 2, HUES)
    hues = (1 - torch.minimum(turns, HUES - turns)).clamp_min(0)
    saturations, values = (
        (1 - _distances(share * (bins - 1), bins)).clamp_min(0)
        for share, bins in ((saturation, SATURATIONS), (value, VALUES))
    )
    shades = (saturations[..., None] * values[..., None, :]).flatten(2)
    return (hues.transpose(1, 2) @ shades).flatten(1)


def _distances(positions: Tensor, bins: int) -> Tensor:
    return (positions[..., None] - torch.arange(bins, device=positions.device)).abs()
