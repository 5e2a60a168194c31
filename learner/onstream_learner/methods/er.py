"""Experience replay (Rolnick et al., 2019), as the online end of UCL's algorithm 1."""

from typing import Any

from torch.nn.functional import cross_entropy

from onstream_learner.methods.base import Batch, Method
from onstream_learner.settings import LearnerSettings


class ER(Method):
    """Half of a batch is the newest samples, and half comes from a reservoir."""

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        return {
            "short_memory": min(settings.batch_size, settings.memory) // 2,
            "short_share": 0.5,
            "long_policy": "reservoir",
            "adjust_logits": False,
            "average_over": 1,
        }

    def step(self, batch: Batch) -> None:
        images, targets = self.augment(batch)
        logits = self.student.network.train()(images) + batch.offsets
        self.student.descend(cross_entropy(logits, targets))
