"""Preset `fine-tuned` beside preset `pretrained`, and beside `er` at the same bytes and FLOPs.

Each figure comes from `onstream run`, scored on the whole test split. Finished runs are kept.
"""

from collections.abc import Iterator
from statistics import mean

from harness import Bench, Table
from onstream_bench.live import Json
from onstream_learner.methods import build_method
from onstream_learner.resolving import resolve

TABLES = ("fine-tuning",)
HEADER = "Data and order", "Method", "Mean recall", "Accuracy gained", "KLR", "CPU time"
STREAMS = {  # the data, its order, and the seeds
    "Tiles, shuffled": ("tile", "iid", (1, 2)),
    "Tiles, Gaussian": ("tile", "gaussian", (1, 2)),
    "TrashNet, Gaussian": ("trashnet", "gaussian", (1,)),
    "Grocery, Gaussian": ("grocery", "gaussian", (1,)),
}


def measure(bench: Bench) -> Iterator[Table]:
    def runs(stream: str, name: str, **settings: object) -> list[Json]:
        data, order, seeds = STREAMS[stream]
        settings |= {"data": bench.data / data, "stream": order}
        settings |= {"max_held_out": 10_000, "eval_every": 200}
        return [
            bench.run(bench.kept / name / f"{data}-{order}-{n}", seed=n, **settings) for n in seeds
        ]

    rows = []
    for stream in STREAMS:
        frozen = runs(stream, "pretrained", preset="pretrained")
        tuned = runs(stream, "fine-tuned", preset="fine-tuned")
        plain = runs(stream, "er", preset="fine-tuned", method="er", **budget_of(tuned[0]))
        rows.append((stream, "`pretrained`", *cells(frozen, frozen)))
        rows.append(("", "`fine-tuned`", *cells(tuned, frozen)))
        rows.append(("", "with `er`", *cells(plain, frozen)))
    yield Table("fine-tuning", HEADER, rows)


def budget_of(result: Json) -> Json:
    """The settings with which `er` spends as much. It has no teacher, so it gets more memory."""
    settings = resolve({"preset": "fine-tuned", "device": "cpu"})
    tuned, plain = map(build_method, (settings, resolve({"preset": "fine-tuned", "method": "er"})))
    spare = (tuned.model_bytes - plain.model_bytes) / (3 * settings.image_size**2)
    frozen_flops = tuned.encoder.flops + 2 * tuned.packing.width**2
    return {
        "memory": settings.memory + round(spare),
        "flops_per_sample": result["train_flops"] / result["samples_seen"] - frozen_flops,
    }


def cells(results: list[Json], frozen: list[Json]) -> tuple[str, ...]:
    def average(key: str, runs: list[Json] = results) -> float:
        return mean(result[key] for result in runs if result[key] is not None)

    gain = average("a_last") - average("a_last", frozen)
    return (
        f"{mean(mean(result['recall'].values()) for result in results):.1%}",
        "" if results is frozen else f"{100 * gain:+.1f}",
        f"{average('klr_avg'):.1%}",
        f"{1000 * average('cpu_seconds') / average('samples_seen'):.0f} ms",
    )
