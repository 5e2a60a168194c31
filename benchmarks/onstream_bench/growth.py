"""Measures a sample's cost with ten times the stream, ten times the memory, or 1,000 classes."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil
import torch

from onstream_bench.figures import Figure, Plan, demo_samples
from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB, Values
from onstream_core.wire.records import Sample, Split
from onstream_learner.hardware import flushing_denormals
from onstream_learner.learner import Learner
from onstream_learner.memory import capacity
from onstream_learner.resolving import resolve

SAMPLES_PER_TURN = 20
ON_CPU: Values = {"device": "cpu"}


def measure(plan: Plan) -> Iterator[Figure]:
    memory, classes = plan.times(resolve(ON_CPU).memory, 8), plan.times(1000, 20)
    samples = capacity(resolve(ON_CPU | {"memory": memory}))  # enough to fill it
    cases = {
        "10 × the stream": (10 * samples, memory, 10),
        "10 × the memory": (10 * samples, 10 * memory, 10),
        f"{classes:,} classes": (samples, memory, classes),
    }
    usual, against = (samples, memory, 10), f"{samples:,} samples, memory {memory}"
    context = multiprocessing.get_context("spawn")
    for what, case in cases.items():
        # Each learner has its own process, so that its resident memory can be measured. They are
        # timed in turns, so that a drift in the machine's speed affects both alike.
        with ProcessPoolExecutor(1, context) as ours, ProcessPoolExecutor(1, context) as base:
            for grown in [ours.submit(_grow, *case), base.submit(_grow, *usual)]:
                grown.result()
            turns = [
                [process.submit(_time_one_turn).result() for process in (ours, base)]
                for _ in range(plan.times(25))
            ]
        seconds, resident = (
            [median(turn[side][column] for turn in turns) for side in (0, 1)] for column in (0, 1)
        )
        yield Figure(f"A sample, {what}", "ms", 1e3 * seconds[0], 1e3 * seconds[1], against)
        yield Figure(f"Resident, {what}", "MB", resident[0] / MB, resident[1] / MB, against)


class Workload:
    def __init__(self, memory: int, classes: int) -> None:
        self._learner = Learner(resolve(ON_CPU | {"memory": memory}), Limits())
        self._images, self._classes = [sample.image for sample in demo_samples(500)], classes

    @flushing_denormals()
    def learn(self, count: int) -> None:
        seen = self._learner.samples_seen
        for n in range(seen, seen + count):
            image, label = self._images[n % len(self._images)], str(n % self._classes)
            self._learner.apply(Sample(str(n), image, label, Split.TRAIN).record())


_workloads: list[Workload] = []  # holds this process's workload between calls


def _grow(samples: int, memory: int, classes: int) -> None:
    torch.set_num_threads(1)
    _workloads.append(Workload(memory, classes))
    _workloads[0].learn(samples)


def _time_one_turn() -> tuple[float, int]:
    started = time.perf_counter()
    _workloads[0].learn(SAMPLES_PER_TURN)
    return (time.perf_counter() - started) / SAMPLES_PER_TURN, psutil.Process().memory_info().rss
