"""How SDP weighs its two losses (section 5.2), by the paper's rules or by its released code's."""

import numpy as np
import torch
from torch import Tensor

from onstream_learner.state import State
from onstream_learner.tensors import mean_where, upload, with_rows

TINY = 1e-8


def lambda_(confidence: Tensor, rule: str) -> Tensor:
    """λ, the weight of the cross-entropy, from each class's mean confidence [classes]."""
    n = len(confidence)
    if n == 1:
        return confidence.new_ones(())
    if rule == "code":
        return 1 - (confidence.mean() - 1 / n).clamp(0, 1) * n / (n + 1)
    return ((1 - confidence) * n / (n - 1)).clamp_max(1).mean()  # equation 12


@torch.no_grad()
def eta(logits: Tensor, targets: Tensor, head: Tensor, drift: Tensor, rule: str) -> Tensor:
    """η of equation 11: how much larger the cross-entropy's gradient is than distillation's.

    Both are taken at the features, where they have closed forms. `head` is the head's weight
    [rows, features], and `drift` is the student's features less the teacher's [n, features].
    """
    of_entropy, of_distillation = (logits.softmax(1) - targets) @ head, 2 * drift
    dim = 1 if rule == "code" else None
    size = of_distillation.norm(dim=dim)
    # A sample with nothing to distil, such as one with no stored outputs, has no ratio.
    return mean_where(of_entropy.norm(dim=dim) / (size + TINY), size > 0)


class Confidence:
    """For each class, the probability given to it on its latest arrivals, kept on the device."""

    def __init__(self, window: int, device: torch.device) -> None:
        self._recent = torch.empty(0, window, device=device)  # a ring a class; NaN where unused
        self._arrivals: list[int] = []

    def add(self, labels: list[int], probabilities: Tensor) -> None:
        """Record what was predicted, [n, classes], for n arrivals."""
        if new := probabilities.shape[1] - len(self._arrivals):
            self._arrivals += [0] * new
            self._recent = with_rows(self._recent, len(self._arrivals), torch.nan)
        newest = {}
        for sample, label in enumerate(labels):
            newest[label, self._arrivals[label] % self._recent.shape[1]] = sample
            self._arrivals[label] += 1
        cells = np.array([(*cell, sample) for cell, sample in newest.items()])
        rows, columns, samples = upload(cells, self._recent.device).unbind(1)
        self._recent[rows, columns] = probabilities[samples, rows].nan_to_num()

    def forget(self, label: int) -> None:
        if label < len(self._arrivals):
            self._arrivals[label] = 0

    def means(self) -> Tensor:
        """Of the classes that have arrivals. One that a correction made has none at first."""
        return self._recent[upload(np.flatnonzero(self._arrivals), self._recent.device)].nanmean(1)

    def state(self) -> State:
        return {"recent": self._recent, "arrivals": self._arrivals}

    def restore(self, state: State) -> None:
        self._recent, self._arrivals = state["recent"].to(self._recent), state["arrivals"]
