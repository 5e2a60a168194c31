"""The default method: SDP's update on UCL's two-tier memory."""

from typing import Any

from onstream_learner.methods.sdp import SDP
from onstream_learner.settings import LearnerSettings


class UCLSDP(SDP):
    """Neither paper combines the two, and half a batch of new samples would swamp the old classes.

    So the FIFO is short and gives an eighth of each batch, the long-term tier is balanced, the
    logits are adjusted for the imbalance that remains, and averaged weights are served.
    """

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        return {
            "short_memory": min(16, settings.batch_size, settings.memory // 2),
            "short_share": 0.125,
            "long_policy": "balanced",
            "adjust_logits": True,
            "average_over": 100,
        }
