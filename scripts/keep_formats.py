"""Write tiny state folders, in the current formats, as zips for tests/released.

Run it whenever a format version rises, with the next free number:

    python scripts/keep_formats.py tests/released 3

`format-3.zip` is a learner with the default method. `frozen-3.zip` adds what that lacks: a stored
backbone, the accuracy guard's file, and task scores. `library-3.zip` is a library, with each kind
of correction. `log-3.zip` is an embedded log alone, with a sample erased. To
write only some of them, add their names to the command.
"""

import hashlib
import io
import json
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import nn

import onstream
from onstream_core.bus import BusConfig, open_bus
from onstream_core.networks import classifier as networks
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Marker, Relabel, Remove, Retire, Sample, Split
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig

SETTINGS = {"device": "cpu", "image_size": 8, "batch_size": 8, "memory": 8, "eval_every": 16}
FROZEN_SETTINGS = SETTINGS | {"method": "frozen", "max_accuracy_drop": 0.5, "keep_days": 0}
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "grey": (99,) * 3}
NONZERO_CHANNELS = 6


@torch.no_grad()
def sparse_convnet() -> tuple[nn.Module, int]:
    """The usual network, but most of its weights start and stay at zero, so that they compress."""
    network, width = networks.convnet()
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight[NONZERO_CHANNELS:] = layer.weight[:, NONZERO_CHANNELS:] = 0
        elif isinstance(layer, nn.BatchNorm2d):
            layer.bias[NONZERO_CHANNELS:] = -1
    return network, width


def sample(n: int) -> Sample:
    label, file = [*COLOURS][n % len(COLOURS)], io.BytesIO()
    pixels = np.random.default_rng(n).integers(-40, 41, (8, 8, 3)) + COLOURS[label]
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
    return Sample(str(n), file.getvalue(), label, Split.TEST if n < 8 else Split.TRAIN)


def learn(folder: Path, settings: dict, items: list) -> onstream.Learner:
    """Run the service on `items`, and record its answer to one question."""
    values = settings | {"state": str(folder)}
    with open_bus(BusConfig.of(values)) as bus:
        bus.publish(Topic.SAMPLES, [item.record() for item in (*items, Marker.END)])
    service.learn(LearnerConfig.of(values), threading.Event(), until_end=True)
    learner = onstream.Learner.load(folder, device="cpu")
    (folder / "question.png").write_bytes(question := sample(100).image)
    (folder / "answer.json").write_text(json.dumps(learner.predict_proba_one(question)))
    return learner


def write_default(folder: Path) -> None:
    items = [*map(sample, range(58)), Relabel("57", "red"), Remove("56"), Retire("grey", "blue")]
    learn(folder, SETTINGS | {"keep_days": 1}, items).save(folder / "learner.safetensors")


def write_frozen(folder: Path) -> None:
    tests, training = [*map(sample, range(8))], [*map(sample, range(8, 48))]
    first, second, third = (
        [item for item in training if item.label in task]
        for task in (["red", "green"], ["blue"], ["grey"])
    )
    items = [*tests, *first, Marker.BOUNDARY, *second, Marker.BOUNDARY, *third]
    learn(folder, FROZEN_SETTINGS, items)


def write_library(folder: Path) -> None:
    corrections = [Relabel("9", "red"), Remove("10"), Retire("grey", "blue"), Retire("green")]
    with tempfile.TemporaryDirectory() as state:
        settings = SETTINGS | {"library": str(folder / "library")}
        learn(Path(state), settings, [*map(sample, range(4, 12)), *corrections])


def write_log(folder: Path) -> None:
    with open_bus(BusConfig.of({"state": str(folder)})) as bus:
        bus.publish(Topic.SAMPLES, [sample(n).record() for n in range(4)])
        bus.erase([hashlib.sha256(sample(1).image).hexdigest()])


WRITERS = {
    "format": write_default,
    "frozen": write_frozen,
    "library": write_library,
    "log": write_log,
}


def main(destination: str, number: str, *names: str) -> None:
    for name in names or WRITERS:
        if (path := Path(destination, f"{name}-{number}.zip")).exists():
            raise SystemExit(f"{path} exists, and must never change: use the next number")
        with (
            patch.dict(networks.BACKBONES, convnet=sparse_convnet),
            patch("socket.gethostname", return_value="localhost"),  # The log names its learner.
            tempfile.TemporaryDirectory() as scratch,
        ):
            WRITERS[name](Path(scratch))
            shutil.make_archive(str(path.with_suffix("")), "zip", scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
