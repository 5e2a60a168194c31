"""Turns off the reports that dependencies send to their makers by default."""

import os
import sys


def disable_telemetry() -> None:
    """Each library reads its variable once, as it loads. Child processes inherit them."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # also read by hf-xet and transformers
    # A user's program may have loaded them already.
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
