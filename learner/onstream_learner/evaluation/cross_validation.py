"""Cross-validates a ridge head in closed form, leaving out ever more of what is near a photo."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag, one_hot

from onstream_core.doubt.assessment import Probe
from onstream_core.networks.model import Floats
from onstream_learner.evaluation.grouping import LARGEST
from onstream_learner.evaluation.held_out import Numbers

PENALTY = 0.05  # in units of one photo's total variance
RUNGS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # photos of its class left out, besides its group


class Ladder(NamedTuple):
    """What is left out with each photo, on each rung. The last photo of its class always stays."""

    order: Tensor  # [n, any]: the photo, its group, and then its class, nearest first
    counts: Tensor  # [n, rungs]: how many of those are left out
    reach: Floats  # [n, rungs]: to the nearest photo of its class that stays, or infinity
    nearest_other: Floats  # [n]: to the nearest photo of any class that is outside its group

    @classmethod
    def of(cls, sketched: Floats, labels: Numbers, groups: Numbers) -> "Ladder":
        """No group may have more than `LARGEST` photos."""
        points, classes, group = map(torch.from_numpy, (sketched, labels, groups))
        table = (points @ points.T).neg_().add_(1).clamp_min_(0)
        is_kin = group[:, None] == group
        nearest_other = table.masked_fill(is_kin, torch.inf).amin(1)
        table.masked_fill_(classes[:, None] != classes, torch.inf).masked_fill_(is_kin, -1)
        sizes = is_kin.sum(1, keepdim=True)
        depth = min(int(sizes.max().clamp_max(LARGEST)) + RUNGS[-1] + 1, len(points))
        near, order = table.fill_diagonal_(-2).topk(depth, largest=False)
        last = near.isfinite().sum(1, keepdim=True) - 1
        counts = (sizes + torch.tensor(RUNGS)).minimum(last).maximum(sizes)
        reach = near.gather(1, counts.minimum(last)).masked_fill_(counts > last, torch.inf)
        return cls(order, counts, reach.numpy(), nearest_other.numpy())


class KernelRidge:
    """Ridge regression onto the labels, in its dual form. Each block of features counts equally.

    With K⁻¹ at hand, leaving out a set S changes its scores to T[S] − (K⁻¹[S, S])⁻¹ (K⁻¹ T)[S]
    (Pahikkala et al., 2006), so no fold needs a fit of its own.
    """

    def __init__(
        self, features: Floats, labels: NDArray[np.int64], classes: int, blocks: list[int]
    ) -> None:
        points = torch.from_numpy(features)
        self._centre = points.mean(0)
        points = points - self._centre
        variances = torch.stack([b.sum() for b in points.square().mean(0).split(blocks)])
        scales = (len(blocks) * variances).clamp_min(1e-8).rsqrt()
        self._scales = scales.repeat_interleave(torch.tensor(blocks))
        self._points = points.mul_(self._scales)
        kernel = (points @ points.T).add_(1)  # The constant gives the head its bias.
        kernel.diagonal().add_(PENALTY)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        self._targets = one_hot(torch.from_numpy(labels), classes).float()
        self._dual = self._inverse @ self._targets

    def probe(self) -> Probe:
        weight = (self._dual.T @ self._points) * self._scales
        return Probe(weight.numpy(), (self._dual.sum(0) - weight @ self._centre).numpy())

    def without_itself(self) -> Floats:
        """Each photo's scores [n, classes], from a head that was fitted without it."""
        return (self._targets - self._dual / self._inverse.diagonal()[:, None]).numpy()

    def climb(self, ladder: Ladder) -> Iterator[Floats]:
        """The same on each rung. Each S is a prefix of `order`, so one factor serves them all."""
        order, places = ladder.order, torch.arange(ladder.order.shape[1])
        factor = torch.linalg.cholesky(self._inverse[order[:, :, None], order[:, None]])
        first = (places == 0).float().expand_as(order)[..., None]
        halfway = torch.linalg.solve_triangular(factor, first, upper=False)
        is_left_out = places[:, None] < ladder.counts[:, None]
        shares = torch.linalg.solve_triangular(factor.mT, halfway * is_left_out, upper=True)
        for weights in shares.permute(2, 0, 1).contiguous():
            change = embedding_bag(order, self._dual, per_sample_weights=weights, mode="sum")
            yield (self._targets - change).numpy()
