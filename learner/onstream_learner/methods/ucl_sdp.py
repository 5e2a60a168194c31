"""The default method: SDP's update on UCL's two-tier memory."""

from typing import Any

from onstream_core.networks.hub import BUILT_IN
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.methods.sdp import SDP


class UCLSDP(SDP):
    """Neither paper combines the two, and half a batch of new samples would swamp the old classes.

    So the FIFO is short and gives an eighth of each batch, the long-term tier is balanced, the
    logits are adjusted for the imbalance that remains, and averaged weights are served.

    The other choices get more from SDP's budget. The memory is compressed and replayed in turn.
    The teacher sees a quarter of each batch and of the new samples, which pays for SOAP.
    """

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        return {
            "short_memory": min(16, settings.batch_size, settings.memory // 2),
            "short_share": 0.125,
            "long_policy": "balanced",
            "long_draw": "turns",
            "compress_memory": True,
            "optimizer": "soap" if settings.backbone in BUILT_IN else "adam",  # Adam if pretrained
            "teacher_share": 0.25,
            "confidence_every": 4,
            "adjust_logits": True,
            "label_smoothing": 0.1,
            "average_over": 400,
        }
