"""Works out what transformers' image processor does to a pixel, from its file of settings."""

import math
from typing import Any, NamedTuple

import numpy as np

# A file that leaves an option out gets its class's default, and the other classes ignore these.
MOBILEVIT: dict[str, Any] = {"do_flip_channel_order": True}
EFFICIENTNET: dict[str, Any] = {"include_top": True, "image_mean": [0.5], "image_std": [0.5]}


class Normalisation(NamedTuple):
    """Of RGB values from 0 to 1."""

    mean: list[float]
    std: list[float]
    is_bgr: bool = False


def stated(processor: dict[str, Any]) -> Normalisation:
    """The mean and standard deviation as they stand. For most backbones, that is all."""
    given = processor if processor.get("do_normalize", True) else {}
    return Normalisation(given.get("image_mean") or [0.0], given.get("image_std") or [1.0])


def effective(processor: dict[str, Any], model_type: str) -> Normalisation:
    """Folds the rescaling and any second normalisation into the mean and standard deviation."""
    named = processor.get("image_processor_type") or processor.get("feature_extractor_type")
    kind = (named or model_type).lower()
    is_bgr, offset, second_std = False, 0, 1
    if kind.startswith("mobilevit"):
        processor = MOBILEVIT | processor | {"do_normalize": False}  # It has no such step.
        is_bgr = bool(processor["do_flip_channel_order"])
    elif kind.startswith("efficientnet"):
        processor = EFFICIENTNET | processor
        offset = bool(processor.get("rescale_offset"))
        second_std = processor["image_std"] if processor["include_top"] else 1
    scale = 255 * (processor.get("rescale_factor") or 1 / 255)
    if not processor.get("do_rescale", True):
        scale, offset = 255, 0
    usual = stated(processor)._replace(is_bgr=is_bgr)
    if math.isclose(scale, 1, rel_tol=1e-3) and not offset and second_std == 1:
        return usual
    mean, std = np.add(usual.mean, offset) / scale, np.multiply(usual.std, second_std) / scale
    return Normalisation(mean.tolist(), std.tolist(), is_bgr)
