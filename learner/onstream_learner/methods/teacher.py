"""SDP's teacher: past weights of the backbone, weighted by a bell curve over their age."""

import copy

import torch
from torch import Tensor, nn

from onstream_learner.state import State


class Teacher:
    """Equations 7 and 8. The head and BatchNorm's statistics are the student's own."""

    def __init__(self, backbone: nn.Module, alpha: float, beta: float) -> None:
        self._alpha, self._beta = alpha, beta
        self.network = copy.deepcopy(backbone).requires_grad_(False)
        self._live = [weight.detach() for weight in backbone.parameters()]
        self._fast = [weight.clone() for weight in self._live]
        self._slow = [weight.clone() for weight in self._live]
        self._weights: list[Tensor] = list(self.network.parameters())
        self._buffers = list(self.network.buffers()), list(backbone.buffers())

    @property
    def nbytes(self) -> int:
        return 3 * sum(weight.nbytes for weight in self._live)

    def follow(self) -> None:
        """Take in the student's weights, after each of its updates."""
        torch._foreach_lerp_(self._fast, self._live, self._alpha)
        torch._foreach_lerp_(self._slow, self._live, self._beta)
        self._combine()

    def targets(self, images: Tensor) -> Tensor:
        """Features to distil from, normalised by this batch's statistics as the student's are."""
        features: Tensor = self.network.train()(images)
        return features

    def for_inference(self) -> nn.Module:
        torch._foreach_copy_(*self._buffers)
        return self.network.eval()

    def state(self) -> State:
        names = [name for name, _ in self.network.named_parameters()]
        return {
            "fast": dict(zip(names, self._fast, strict=True)),
            "slow": dict(zip(names, self._slow, strict=True)),
        }

    def restore(self, state: State) -> None:
        for average, weights in self.state().items():
            for name, weight in weights.items():
                weight.copy_(state[average][name])
        self._combine()

    def _combine(self) -> None:
        torch._foreach_copy_(self._weights, self._slow)
        torch._foreach_lerp_(self._weights, self._fast, -self._beta / (self._alpha - self._beta))
