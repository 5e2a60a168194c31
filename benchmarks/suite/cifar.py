"""The default method against the best `sdp` on SDP's four CIFAR streams.

Each figure comes from `onstream run` at preset `cpu`. Finished runs are kept.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import mean

import numpy as np

from harness import Bench, Table
from harness.scores import percent
from onstream.comparison.cost import sample_flops
from onstream_bench.live import Json
from onstream_learner.methods import build_method
from onstream_learner.persistence.folder import safe_name
from onstream_learner.resolving import resolve

TABLES = ("leads", "cifar")
SEEDS = 1, 2, 3
COMMON: Json = {"preset": "cpu", "device": "cpu", "eval_every": 5000}
CLASSES = {"cifar10": 10, "cifar100": 100}
STREAMS: dict[str, Json] = {
    "Gaussian CIFAR-10": {"data": "cifar10", "stream": "gaussian", "memory": 500},
    "Periodic CIFAR-10": {"data": "cifar10", "stream": "periodic", "memory": 500},
    "Gaussian CIFAR-100": {"data": "cifar100", "stream": "gaussian", "memory": 2000},
    "Periodic CIFAR-100": {"data": "cifar100", "stream": "periodic", "memory": 2000},
}
# What helped the default on validation images, and helps `sdp` too. Its backbone keeps its rate.
# Its head did best at 10 to 30 times that.
TUNED = {"average_over": 400, "label_smoothing": 0.1, "learning_rate": 0.02, "backbone_rate": 0.05}
LEARNERS: dict[str, Json] = {"ucl-sdp": {}, "sdp": {"method": "sdp", **TUNED}}


def measure(bench: Bench) -> Iterator[Table]:
    def run(seed: int, stream: str, name: str) -> Json:
        values = COMMON | STREAMS[stream] | {"seed": seed}
        values |= at_equal_cost(values, LEARNERS[name])
        out = bench.kept / safe_name(f"{stream} {name} {seed}")
        return bench.run(out, **values | {"data": bench.data / values["data"]})

    jobs = [*product(SEEDS, STREAMS, LEARNERS)]
    results: dict[tuple[str, str], list[Json]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for job, result in zip(jobs, pool.map(run, *zip(*jobs, strict=True)), strict=True):
            results.setdefault(job[1:], []).append(result)

    rows = [(stream, *lead(*(results[stream, name] for name in LEARNERS))) for stream in STREAMS]
    yield Table("leads", ("Stream", "`ucl-sdp`", "Best `sdp`", "Lead", "Least lead"), rows)
    header = "A_last", "KLR", "KGR", "Total MB", "TFLOPs", "CPU seconds"
    rows = [
        (stream if name == "ucl-sdp" else "", f"`{name}`", *cells(results[stream, name]))
        for stream, name in product(STREAMS, LEARNERS)
    ]
    yield Table("cifar", ("Stream", "Learner", *header), rows)


def at_equal_cost(default: Json, changes: Json) -> Json:
    """Adds to `changes` the memory and the updates that they leave unspent of the default's."""
    ours, theirs = resolve(default), resolve(default | changes)
    spare = total_bytes(default) - total_bytes(default | changes)
    more_updates = max(1, sample_flops(ours) / sample_flops(theirs))
    return changes | {
        "memory": theirs.memory + round(spare / (3 * theirs.image_size**2)),
        "updates_per_sample": round(theirs.updates_per_sample * more_updates, 3),
    }


def total_bytes(values: Json) -> int:
    """Counted when the head has every class, and the optimiser has its state."""
    method = build_method(resolve(values))
    for row in range(CLASSES[values["data"]]):
        method.learn(np.zeros((32, 32, 3), np.uint8), row, row)
    return method.total_bytes


def lead(ours: list[Json], theirs: list[Json]) -> tuple[str, ...]:
    """Both learners' A_AUC, the mean lead, and the least at any evaluation of any seed."""
    pairs = [*zip(ours, theirs, strict=True)]
    gaps = [
        accuracy - curve(other)[samples]
        for result, other in pairs
        for samples, accuracy in curve(result).items()
        if samples >= COMMON["eval_every"]
    ]
    gain = mean(result["a_auc"] - other["a_auc"] for result, other in pairs)
    scores = percent(ours, "a_auc"), percent(theirs, "a_auc")
    return *scores, f"{100 * gain:+.1f}", f"{100 * min(gaps):+.1f}"


def curve(result: Json) -> dict[int, float]:
    return {point["samples_seen"]: point["accuracy"] for point in result["curve"]}


def cells(results: list[Json]) -> tuple[str, ...]:
    costs = ("total_bytes", 1e6, 1), ("train_flops", 1e12, 1), ("cpu_seconds", 1, 0)
    return (
        *(percent(results, key) for key in ("a_last", "klr_avg", "kgr_avg")),
        *(f"{mean(r[key] for r in results) / unit:.{digits}f}" for key, unit, digits in costs),
    )
