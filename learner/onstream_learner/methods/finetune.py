"""Plain fine-tuning: the lower bound, which does nothing about forgetting."""

from typing import Any, ClassVar

from onstream_learner.methods.er import ER


class Finetune(ER):
    """With no memory, each batch is drawn from the newest `batch_size` samples."""

    requires: ClassVar[dict[str, Any]] = {"memory": 0, "short_memory": 0}
