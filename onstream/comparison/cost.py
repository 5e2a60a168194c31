"""Estimates the FLOPs and hours of a comparison, without running it."""

import time
from dataclasses import replace
from functools import cache

import torch
from rich import box
from rich.table import Column, Table
from rich.text import Text

from onstream import terminal
from onstream.comparison.runs import Run, open_streams
from onstream_core.networks.classifier import Classifier
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.memory.store import CODECS
from onstream_learner.methods import build_method, find_method
from onstream_learner.methods.patch_tuning import PatchTuning
from onstream_learner.training import soap
from onstream_learner.training.strategy import Passes
from onstream_learner.training.student import count_flops
from onstream_producer.settings import StreamSettings

# Training and held-out samples of the recipes' data, so that an estimate needs no download.
SIZES = {
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "data/tinyimagenet": (100_000, 10_000),
    "data/imagenet": (1_281_167, 50_000),
    "data/miniimagenet": (50_000, 10_000),
    "data/core50": (120_000, 45_000),
}
TIMED_SECONDS = 0.5  # for which a network is trained to measure its speed


def show(runs: list[Run]) -> None:
    headers = "Runs", "Training\nTFLOPs", "Evaluation\nTFLOPs", "Hours"
    columns = (Column(header, justify="right") for header in headers)
    table, total = Table("", "", *columns, box=box.SIMPLE_HEAD, pad_edge=False), 0.0
    for column, row in dict.fromkeys((run.column, run.row) for run in runs):
        alike = [run for run in runs if (run.column, run.row) == (column, row)]
        settings = alike[0].settings
        training, evaluation = (len(alike) * flops for flops in run_flops(alike[0]))
        speed = _speed(settings.backbone, settings.image_size, settings.device)
        total += (hours := (training + evaluation) / speed / 3600)
        figures = f"{training / 1e12:,.1f}", f"{evaluation / 1e12:,.1f}", f"{hours:,.2f}"
        table.add_row(Text(column), Text(row), str(len(alike)), *figures)
    terminal.show_table(table)
    where = "one thread" if runs[0].settings.device == "cpu" else "the GPU"
    terminal.say(f"{len(runs)} runs: roughly {total:,.1f} hours on {where} of this machine.")


def run_flops(run: Run) -> tuple[float, float]:
    """Returns the FLOPs of a run's training, and those of its regular evaluations."""
    settings, stream = run.settings, StreamSettings.pick(run.values)
    if stream.data in SIZES:
        train, test = (min(size, stream.limit or size) for size in SIZES[stream.data])
    else:
        (opened,) = open_streams([run]).values()
        train, test = opened.train_samples or 0, opened.test_samples
    inference, _ = count_flops(settings.backbone, settings.image_size)
    evaluations = train // settings.eval_every + 1
    each = find_method(settings.method).passes_per_held_out(evaluations)
    scored = (1 if settings.trains_on_patches else each) * min(test, settings.max_held_out)
    return train * sample_flops(settings), scored * inference


def sample_flops(settings: LearnerSettings) -> float:
    """Returns the training FLOPs for each sample of a long stream."""
    if settings.trains_on_patches:
        method = build_method(settings)
        assert isinstance(method, PatchTuning)
        head = replace(method.trainer.settings, features="last")
        return method.encoder.flops + 2 * method.packing.width**2 + sample_flops(head)
    if settings.flops_per_sample is not None:
        return settings.flops_per_sample
    inference, training = count_flops(
        settings.backbone, settings.image_size, settings.trained_share
    )
    trained, inferred = passes(settings)
    flops = trained * training + inferred * inference
    if settings.compress_memory:
        flops += trained * CODECS[settings.codec].flops(settings.image_size)
    if settings.optimizer == "soap" and trained:
        network = Classifier.untrained(settings.backbone, 1)
        flops += settings.updates_per_sample * soap.Soap.of(network).mean_flops
    return flops


def passes(settings: LearnerSettings) -> Passes:
    return find_method(settings.method).passes_per_sample(settings)


@cache
def _speed(backbone: str, side: int, device: str) -> float:
    """Measures the FLOPs a second at which this machine trains the network."""
    torch.set_num_threads(1)
    network = Classifier.untrained(backbone, 16).to(device)
    images = torch.rand(16, side, side, 3, device=device).permute(0, 3, 1, 2)
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < TIMED_SECONDS:  # The first pass warms up.
        started = time.perf_counter()
        network(images).sum().backward()
        float(network.head.bias.grad.sum())  # type: ignore[union-attr]  # waits for the device
        times.append(time.perf_counter() - started)
    return len(images) * count_flops(backbone, side)[1] * len(times[1:]) / sum(times[1:])
