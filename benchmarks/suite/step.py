"""The default method's training step beside a plain loop, as `onstream bench step` times it."""

from collections.abc import Iterator

import torch

from harness import Bench, Table
from onstream_bench import step

TABLES = ("step",)
NETWORKS = {"Preset `cpu`": ("cpu", 40), "ResNet-18": ("gpu", 2)}  # the preset, updates in a turn


def measure(bench: Bench) -> Iterator[Table]:
    torch.set_num_threads(1)
    rows = []
    for name, (preset, updates) in NETWORKS.items():
        figure = step.compare(name, updates, method="ucl-sdp", preset=preset, device="cpu")
        rows.append((name, f"{figure.ours:,.1f} ms", f"{figure.baseline:,.1f} ms"))
    yield Table("step", ("An update on one CPU thread", "`ucl-sdp`", "Plain SDP loop"), rows)
