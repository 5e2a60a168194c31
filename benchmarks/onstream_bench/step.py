"""Times an update of `sdp` and of the default method, with its new samples, beside a plain loop."""

import os
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice, product
from statistics import median
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from onstream_bench.figures import Figure, Plan, demo_samples
from onstream_bench.plain_sdp import PlainSDP
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.devices import Cuda, make_cudnn_exact
from onstream_learner.hardware import flushing_denormals
from onstream_learner.methods import find_method
from onstream_learner.resolving import resolve
from onstream_learner.training.strategy import Strategy
from onstream_learner.training.student import uses_bfloat16

ROUNDS = 9
CLASSES = 10
COSTLIEST = 5  # operations to name in a figure's note


def measure(plan: Plan) -> Iterator[Figure]:
    torch.set_num_threads(1)
    make_cudnn_exact()
    # The updates of a round, and the settings.
    cases: dict[str, tuple[int, dict[str, Any]]] = {
        "preset cpu": (40, {"preset": "cpu", "device": "cpu"}),
        "ResNet-18, CPU": (2, {"preset": "gpu", "device": "cpu"}),
    }
    if Cuda.probe().usable:
        cases["ResNet-18, GPU"] = 100, {"preset": "gpu"}
        cases["ResNet-18, graph"] = 100, {"preset": "gpu", "cuda_graph": True}
    for (case, (updates, values)), method in product(cases.items(), ("sdp", "ucl-sdp")):
        yield compare(f"Step of {method}, {case}", plan.times(updates), method=method, **values)


@flushing_denormals()
def compare(what: str, updates: int, **values: Any) -> Figure:
    """The method and the plain loop take turns, so that a drift in speed affects both alike."""
    settings = resolve(values)
    method = find_method(settings.method)(settings)
    runs = [_runner(loop, settings, updates) for loop in (method, PlainSDP(settings, CLASSES))]
    rounds = [[_seconds(run, settings) for run in runs] for _ in range(1 + ROUNDS)]
    ours, plain = (median(seconds) / updates for seconds in zip(*rounds[1:], strict=True))
    floor = method.flops / method.updates / _matrix_rate(settings)
    note = f"The floor is {1e3 * floor:.3g} ms. {_costliest(runs[0])}"
    return Figure(what, "ms", 1e3 * ours, 1e3 * plain, "plain SDP loop", note)


def _runner(
    loop: Strategy | PlainSDP, settings: LearnerSettings, updates: int
) -> Callable[[], None]:
    """Returns a function that teaches enough samples to cause this many updates."""
    rows: dict[str, int] = {}
    samples = [
        (images.decode(s.image, settings.image_size, Limits()), rows.setdefault(s.label, len(rows)))
        for s in demo_samples(200)
    ]
    arrivals = cycle(samples)

    def run() -> None:
        for pixels, row in islice(arrivals, round(updates / settings.updates_per_sample)):
            loop.learn(pixels, row, 0)

    return run


def _seconds(work: Callable[[], object], settings: LearnerSettings) -> float:
    started = time.perf_counter()
    work()
    if settings.device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _matrix_rate(settings: LearnerSettings) -> float:
    """Returns the best FLOPs a second of a large matrix product, in the step's precision."""
    side = 1024 if settings.device == "cpu" else 8192
    dtype = torch.bfloat16 if uses_bfloat16(settings) else torch.float32
    matrix = torch.randn(side, side, device=settings.device, dtype=dtype)
    return 2 * side**3 / min(_seconds(lambda: matrix @ matrix, settings) for _ in range(10))


def _costliest(run: Callable[[], None]) -> str:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # This silences the profiler's own log.
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        run()
    costs = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    names = sorted(costs, key=costs.__getitem__, reverse=True)[:COSTLIEST]
    shares = (
        f"{name.removeprefix('aten::')} {costs[name] / sum(costs.values()):.0%}" for name in names
    )
    return f"The host's time in torch: {', '.join(shares)}."
