"""How well `normal` finds the magnetic tiles' defects, beside PatchCore, and then with labels."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import onstream
from harness import Bench, Table
from suite.defects import tiles
from suite.defects.tiles import GOOD, Tile

TABLES = "defects-labelled", "defects"
SEEDS, MAX_MISS, ANOMALIB = (1, 2, 3), 0.05, "anomalib==2.9.*"
CORESETS = {"PatchCore, with its defaults": 0.1, "PatchCore, with a coreset of 1%": 0.01}
COLUMNS = {  # Each figure's heading, format and unit.
    "auroc": ("AUROC", ".2f", ""),
    "false_alarms": ("False alarms", ".1%", ""),
    "missed": ("Missed", ".0%", ""),
    "peak": ("Peak on the defect", ".0%", ""),
    "learning": ("Learning", ",.0f", " s"),
    "answer": ("An answer", ",.0f", " ms"),
}

Figures = dict[str, float]


def measure(bench: Bench) -> Iterator[Table]:
    threadpool_limits(1)
    train, test = tiles.read(bench.data, "train"), tiles.read(bench.data, "test")
    random.Random(0).shuffle(train)
    yield with_labels(train, test)
    draws = [from_good_photos(tiles.good_ones(train, seed), test) for seed in SEEDS]
    rows = [row("onstream", draws)]
    rows += [row(name, [patchcore(bench, coreset)]) for name, coreset in CORESETS.items()]
    header = f"From {tiles.TAUGHT} good photos", *(column[0] for column in COLUMNS.values())
    yield Table("defects", header, rows)


def row(name: str, draws: list[Figures]) -> list[str]:
    """Rates are given as their range over the draws, and times as their mean."""
    cells = [name]
    for key, (_, form, unit) in COLUMNS.items():
        values = [draw[key] for draw in draws if key in draw]
        ends = [np.mean(values)] if unit else sorted(values)[:1] + sorted(values)[-1:]
        cells.append(" to ".join(dict.fromkeys(format(end, form) for end in ends)) + unit)
    return cells


def taught(photos: list[Tile]) -> onstream.Learner:
    learner = onstream.Learner(preset="pretrained", normal=GOOD, device="cpu")
    for tile in photos:
        learner.learn_one(tile.path, tile.label, tile.group)
    return learner


def errors(answers: Sequence[onstream.Answer], test: list[Tile]) -> Figures:
    abnormal = np.array([answer.abnormal for answer in answers], bool)
    is_good = np.array([tile.label == GOOD for tile in test])
    return {"false_alarms": abnormal[is_good].mean(), "missed": 1 - abnormal[~is_good].mean()}


def from_good_photos(good: list[Tile], test: list[Tile]) -> Figures:
    started = time.process_time()
    (learner := taught(good)).report()
    learned = time.process_time()
    answers = [learner.answer_one(tile.path) for tile in test]
    costs = tiles.costs(started, learned, len(test))
    maps = {tile: learner.heat_map(tile.path) for tile in test if tile.label != GOOD}
    scores = tiles.score([answer.abnormality for answer in answers], maps, test)
    return errors(answers, test) | scores | costs


def with_labels(train: list[Tile], test: list[Tile]) -> Table:
    learner, rows = taught(train), []
    for name, max_miss in ("Default", None), (f"`--max-miss {MAX_MISS}`", MAX_MISS):
        answers = learner.answer_many([tile.path for tile in test], max_miss=max_miss)
        said, cells = learner.report(max_miss=max_miss).inspection, [name]
        for key, rate in errors(answers, test).items():
            interval = getattr(said, key)
            share = f"{rate:.1%}" if rate < 0.1 else f"{rate:.0%}"
            cells += share, f"{interval.low:.0%} to {interval.high:.0%}"
        rows.append(cells)
    header = "Threshold, with labels", "False alarms", "Reported", "Missed", "Reported"
    return Table("defects-labelled", header, rows)


def patchcore(bench: Bench, coreset: float) -> Figures:
    """Anomalib has libraries of its own, so it gets an environment of its own."""
    python = bench.kept / "anomalib" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", ANOMALIB], check=True)
    script, out = Path(__file__).with_name("patchcore.py"), bench.scratch / "patchcore.json"
    subprocess.run([python, script, bench.data, str(coreset), out], check=True)
    return dict(json.loads(out.read_bytes()))
