"""Crop, flip and CutMix, on uint8 batches of shape [n, side, side, 3]."""

import torch
from torch import Tensor


def crop_and_flip(pixels: Tensor, noise: Tensor, max_shift: int, flip: bool) -> Tensor:
    """Shift by up to `max_shift` pixels, with reflected edges, and mirror half, in one gather."""
    if not (max_shift or flip):
        return pixels
    count, side = pixels.shape[:2]
    last = side - 1
    shifts = (noise[:, :2] * (2 * max_shift + 1)).long() - max_shift  # [n, 2]
    lines = torch.arange(side, device=pixels.device) + shifts[:, :, None]  # [n, 2, side]
    rows, columns = (last - (last - lines.abs()).abs()).unbind(1)
    if flip:
        columns = torch.where(noise[:, 2:] < 0.5, columns.flip(1), columns)
    images = torch.arange(count, device=pixels.device)
    sources = (images[:, None, None] * side + rows[:, :, None]) * side + columns[:, None, :]
    return pixels.reshape(-1, 3).index_select(0, sources.flatten()).view(pixels.shape)


def cutmix(
    pixels: Tensor, targets: Tensor, noise: Tensor, chance: Tensor | float
) -> tuple[Tensor, Tensor]:
    """CutMix (Yun et al., 2019) on a share `chance` of batches. Each image has its own box."""
    side = pixels.shape[1]
    centres, area, order, coin = noise[:, :2], noise[:, 2], noise[:, 3], noise[0, 4]
    half_side = (area * (coin < chance)).sqrt() / 2  # a uniform area is Beta(1, 1)
    positions = (torch.arange(side, device=pixels.device) + 0.5) / side
    rows, columns = ((positions - centres[:, :, None]).abs() < half_side[:, None, None]).unbind(1)
    box = rows[:, :, None] & columns[:, None, :]  # [n, side, side]
    partners = order.argsort()
    pasted = box.float().mean((1, 2))[:, None]
    mixed = torch.where(box[..., None], pixels[partners], pixels)
    return mixed, targets.lerp(targets[partners], pasted)
