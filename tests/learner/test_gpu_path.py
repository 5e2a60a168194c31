"""Checks the code's use of a GPU on the pretend device, which needs a process of its own.

The fixture runs this file as a script, and the tests read what that printed.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import support
from onstream_bench import operations, pretend_device
from onstream_core.config.limits import Limits
from onstream_core.snapshots import archive
from onstream_core.wire.records import Marker, Relabel, Remove, Retire, Split
from onstream_learner import plugins
from onstream_learner.learner import Learner
from onstream_learner.methods import METHODS
from onstream_learner.methods.er import ER
from onstream_learner.resolving import resolve

pytestmark = [pytest.mark.slow, pytest.mark.processes]

SETTINGS = support.TINY | {
    "precision": "float32",
    "memory": 24,
    "cutmix": 0.5,
    "randaugment": 1,
    "mu": 50,
    "copy_every": 3,
    "importance_every": 2,
    "retrain_every": 30,
    "candidates": 12,
    "eval_every": 20,
    "knowledge_every": 20,
}
CASES = {name: {"method": name} for name in METHODS} | {
    "ucl-sdp": {"memory": 8},  # No case holds over 32 samples, where a CPU would split a pass.
    "stored logits": {"method": "sdp", "teacher": "logits"},
    "periodic teacher": {"method": "sdp", "teacher": "periodic"},
    "offline scr": {"method": "scr", "short_memory": 24},
    "example": {"method": f"{support.ROOT / 'examples' / 'er_ace.py'}:ACE"},
}


def samples(numbers, split=Split.TRAIN):
    """Every two samples are a new class, so the head grows at sample 32."""
    return [support.record([*support.COLOURS][n // 2 % 3], n, split, f"{n // 2}") for n in numbers]


BEFORE_RESUME = [
    *(support.record("red", 100 + n, Split.TEST, f"{n}") for n in range(12)),
    *samples(range(36)),
    Relabel("blue-35", "0").record(),
    Remove("blue-34").record(),
    Marker.BOUNDARY.record(),
]
AFTER_RESUME = [
    *samples(range(36, 44)),
    Retire("1", into="2").record(),
    Retire("3").record(),
    *samples(range(44, 48)),
    support.END,
]


def live_through(device, **values):
    """Learn, grow, evaluate, correct, resume and predict. Returns what the learner ends with."""
    settings = replace(resolve(SETTINGS | values), device=device)
    learner, image = Learner(settings, Limits()), support.pixels("green", 999)[None]
    for record in BEFORE_RESUME:
        learner.apply(record)
    tree = {"state": learner.state(), "held_out": learner.scoreboard.held_out.state()}
    saved = archive.decode(archive.encode("learner", tree), "learner", "the state")
    learner = Learner(settings, Limits()).restore(**saved)
    resumed = learner.model().predict(image).tolist()
    for record in AFTER_RESUME:
        learner.apply(record)
    model = learner.model().copy()
    assert model.network.head.weight.device.type == device
    return {
        "weights": support.weights(learner),
        "finite": model.is_finite(),
        "answers": [resumed, model.predict(image).tolist()],
        "accuracy": [point.accuracy for point in learner.scoreboard.history.curve],
        "stats": learner.method.stats(),
    }


class MakesATensorOnTheHost(ER):
    def step(self, batch):
        super().step(batch._replace(offsets=batch.offsets + torch.zeros(len(batch.offsets))))


class GivesNumPyADeviceTensor(ER):
    def step(self, batch):
        np.bincount(batch.labels.numpy())
        super().step(batch)


class RestoresOntoTheHost(ER):
    def restore(self, state):
        super().restore(state)
        self.student.network.head.bias = torch.nn.Parameter(
            state["student"]["part"]["network"]["head.bias"]
        )


class PredictsWithAHeadOnTheHost(ER):
    def model(self, rows):
        model = super().model(rows).copy()
        model.network.head.cpu()
        return model


MIX_UPS = {
    MakesATensorOnTheHost: "two devices",
    GivesNumPyADeviceTensor: "copy it to the host first",
    RestoresOntoTheHost: "two devices",
    PredictsWithAHeadOnTheHost: "two devices",
}


def error_of(method):
    live_through("cpu", method=plugins.name_of(method))  # A CPU does not show the mistake.
    try:
        with pretend_device.PretendDevice():
            live_through(pretend_device.NAME, method=plugins.name_of(method))
    except (RuntimeError, TypeError) as error:
        return str(error)
    return "no error"


def evaluation_counts():
    """Counts the transfers of one evaluation of 2,048 images."""
    settings = resolve({"preset": "cpu", "device": "cpu", "precision": "float32"})
    with pretend_device.PretendDevice() as device:
        learner = Learner(replace(settings, device=pretend_device.NAME), Limits())
        for key in range(2049):
            image = support.pixels("red", key, side=32)
            learner.take(image, "red", key, Split.TEST if key else Split.TRAIN)
        predictor = learner.method.predictor(learner.known.rows)
        device.counts.clear()
        learner.scoreboard.evaluate(predictor, samples_seen=1)
    return device.counts


def main():
    torch.set_num_threads(1)
    cases = {}
    for name, values in CASES.items():
        with pretend_device.PretendDevice():
            on_device = live_through(pretend_device.NAME, **values)
        cases[name] = on_device, live_through("cpu", **values)
    report = {
        "cases": cases,
        "errors": {method.__name__: error_of(method) for method in MIX_UPS},
        "update": operations.count(graphs=True, backbone="convnet"),
        "evaluation": evaluation_counts(),
    }
    print(json.dumps(report))


@pytest.fixture(scope="module")
def report():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-P", __file__], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return json.loads(run.stdout)


@pytest.mark.parametrize("case", CASES)
def test_a_method_does_on_a_device_exactly_what_it_does_on_the_cpu(report, case):
    on_device, on_cpu = report["cases"][case]
    assert on_device == on_cpu
    assert on_device["finite"]
    assert on_device["accuracy"]


@pytest.mark.parametrize("method", MIX_UPS)
def test_a_planted_mix_up_of_devices_is_caught(report, method):
    assert MIX_UPS[method] in report["errors"][method.__name__]


def test_little_of_the_default_update_is_outside_its_graphs(report):
    assert report["update"]["operations"] < 45
    # The host waits only to renew SOAP's bases: once for each of the sizes 3, 9, 24, 48 and 96.
    assert report["update"]["host syncs"] == 5 / 100


def test_evaluation_moves_512_images_at_a_time(report):
    assert (report["evaluation"]["uploads"], report["evaluation"]["host syncs"]) == (4, 4)


if __name__ == "__main__":
    main()
