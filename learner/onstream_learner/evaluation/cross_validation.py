"""Cross-validates a ridge head in closed form, leaving out ever more of what is near a photo."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onstream_core.doubt.assessment import Probe
from onstream_core.doubt.sketches import distances
from onstream_core.networks.model import Floats
from onstream_learner.evaluation.grouping import LARGEST
from onstream_learner.evaluation.held_out import Numbers
from onstream_learner.linalg import Cholesky

PENALTY = 0.05  # in units of one photo's total variance
RUNGS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # photos of its class left out, besides its group
AT_ONCE = 256  # photos that climb together, which bounds the memory


class Ladder(NamedTuple):
    """What is left out with each photo, on each rung. The last photo of its class always stays."""

    order: Numbers  # [n, any]: the photo, its group, and then its class, nearest first
    counts: Numbers  # [n, rungs]: how many of those are left out
    reach: Floats  # [n, rungs]: to the nearest photo of its class that stays, or infinity
    nearest_other: Floats  # [n]: to the nearest photo of any class that is outside its group

    @classmethod
    def of(cls, sketched: Floats, labels: Numbers, groups: Numbers) -> "Ladder":
        """No group may have more than `LARGEST` photos."""
        table, is_kin = distances(sketched, sketched), groups[:, None] == groups
        nearest_other = table.min(1, where=~is_kin, initial=np.inf)
        table[labels[:, None] != labels], table[is_kin] = np.inf, -1
        np.fill_diagonal(table, -2)
        sizes = is_kin.sum(1, keepdims=True)
        depth = min(min(sizes.max(), LARGEST) + RUNGS[-1] + 1, len(table))
        order = np.stack([_lowest(row, depth) for row in table])
        near = np.take_along_axis(table, order, 1)
        last = np.isfinite(near).sum(1, keepdims=True) - 1
        counts = np.maximum(np.minimum(sizes + RUNGS, last), sizes)
        reach = np.take_along_axis(near, np.minimum(counts, last), 1)
        reach[counts > last] = np.inf
        return cls(order, counts, reach, nearest_other)


def _lowest(values: Floats, count: int) -> Numbers:
    chosen = values.argpartition(count - 1)[:count]
    return chosen[values[chosen].argsort(kind="stable")]


class KernelRidge:
    """Ridge regression onto the labels, in its dual form. Each block of features counts equally.

    With K⁻¹ at hand, leaving out a set S changes its scores to T[S] − (K⁻¹[S, S])⁻¹ (K⁻¹ T)[S]
    (Pahikkala et al., 2006), so no fold needs a fit of its own.
    """

    def __init__(self, features: Floats, labels: Numbers, classes: int, blocks: list[int]) -> None:
        self._centre = features.mean(0)
        points = features - self._centre
        spreads = np.einsum("nw,nw->w", points, points) / len(points)
        variances = np.add.reduceat(spreads, np.cumsum([0, *blocks[:-1]]))
        self._scales = (np.maximum(len(blocks) * variances, 1e-8) ** -0.5).repeat(blocks)
        self._points = np.multiply(points, self._scales, out=points)
        kernel = points @ points.T
        kernel += 1  # The constant gives the head its bias.
        kernel[np.diag_indices_from(kernel)] += PENALTY
        self._inverse = Cholesky(kernel).solve(np.eye(len(kernel), dtype=np.float32))
        self._targets = (labels[:, None] == np.arange(classes)).astype(np.float32)
        self._dual = self._inverse @ self._targets

    def probe(self) -> Probe:
        weight = (self._dual.T @ self._points) * self._scales
        return Probe(weight, self._dual.sum(0) - weight @ self._centre)

    def without_itself(self) -> Floats:
        """Each photo's scores [n, classes], from a head that was fitted without it."""
        scores: Floats = self._targets - self._dual / self._inverse.diagonal()[:, None]
        return scores

    def climb(self, ladder: Ladder) -> Iterator[Floats]:
        """The same on each rung."""
        cuts = range(AT_ONCE, len(ladder.order), AT_ONCE)
        orders, counts = np.split(ladder.order, cuts), np.split(ladder.counts, cuts)
        shares = [*map(self._shares, orders, counts)]
        for rung in range(len(RUNGS)):
            pairs = zip(shares, orders, strict=True)
            changes = [(part[:, [rung]] @ self._dual[order])[:, 0] for part, order in pairs]
            yield self._targets - np.concatenate(changes)

    def _shares(self, order: Numbers, counts: Numbers) -> Floats:
        """The first row of (K⁻¹[S, S])⁻¹ for each photo and rung, padded with zeros.

        Each S is a prefix of `order`, so one Cholesky factor serves them all.
        """
        factor = np.linalg.cholesky(self._inverse[order[:, :, None], order[:, None]])
        inverse = np.zeros_like(factor)
        for n, unit in enumerate(np.eye(order.shape[1], dtype=np.float32)):
            rest = (factor[:, [n], :n] @ inverse[:, :n])[:, 0]
            inverse[:, n] = (unit - rest) / factor[:, n, [n]]
        is_left_out = np.arange(order.shape[1]) < counts[..., None]
        shares: Floats = (inverse[:, None, :, 0] * is_left_out) @ inverse
        return shares
