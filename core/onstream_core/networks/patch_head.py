"""The trained head on patch tokens, as it is served. In torch it is `PatchPooling`."""

from typing import NamedTuple

import numpy as np

from onstream_core.networks.model import Floats, Patches, log_softmax, softmax


class PatchHead(NamedTuple):
    """Each unit scores every patch, and keeps a soft maximum. A linear layer weighs the units."""

    unit_weight: Floats  # [token width, units], for the tokens' bytes
    unit_bias: Floats
    weight: Floats  # [classes, units]
    bias: Floats
    by_cosine: bool  # whether the pooled units are scaled to length 1 first

    def logits(self, patches: Patches) -> Floats:
        """[n, rows, columns, width] → [n, classes]"""
        scores = np.stack([*map(self._scores, patches)])
        pooled = (scores - log_softmax(scores))[..., 0] - np.log(np.float32(scores.shape[2]))
        if self.by_cosine:
            pooled /= np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-12)
        logits: Floats = pooled @ self.weight.T + self.bias
        return logits

    def evidence(self, patches: Patches, answer: int) -> Floats:
        """What each patch of one image adds to the answer's logit, beyond the average class's."""
        scores = self._scores(patches)
        excess = softmax(scores) * (scores - scores.mean(1, keepdims=True))
        found: Floats = (self.weight[answer] - self.weight.mean(0)) @ excess
        return found.reshape(patches.shape[:2])

    def _scores(self, patches: Patches) -> Floats:
        """[units, patches]"""
        tokens = patches.reshape(-1, patches.shape[-1]).astype(np.float32)
        scores: Floats = (tokens @ self.unit_weight + self.unit_bias).T
        return scores
