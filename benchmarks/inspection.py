"""How well `normal` finds the magnetic tiles' defects: from good photos alone, and with labels.

    python benchmarks/inspection.py TILES MASKS

TILES has a `labels.csv` with `split` and `group`. Everything is scored on its test split.
"""

import random
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import onstream
import tiles
from onstream_bench import machine
from tiles import GOOD, Tile

SEEDS, MAX_MISS = (1, 2, 3), 0.05


def taught(photos: list[Tile]) -> onstream.Learner:
    learner = onstream.Learner(preset="pretrained", normal=GOOD, device="cpu")
    for path, label, group in photos:
        learner.learn_one(path, label, group)
    return learner


def rates(answers: list[onstream.Answer], test: list[Tile]) -> str:
    abnormal = np.array([answer.abnormal for answer in answers], bool)
    is_good = np.array([tile.label == GOOD for tile in test])
    return (
        f"AUROC {tiles.auroc([answer.abnormality for answer in answers], test):.3f}, "
        f"false alarms {abnormal[is_good].mean():.1%}, missed {1 - abnormal[~is_good].mean():.1%}"
    )


def from_good_photos(draw: str, good: list[Tile], test: list[Tile], masks: Path) -> None:
    started = time.process_time()
    (learner := taught(good)).report()
    learned = time.process_time()
    answers = [learner.answer_one(tile.path) for tile in test]
    milliseconds = 1000 * (time.process_time() - learned) / len(test)
    defects = [tile for tile in test if tile.label != GOOD]
    peaks = [tiles.peak_is_on_defect(learner.heat_map(t.path), t, masks) for t in defects]
    print(
        f"{draw}: {rates(answers, test)}, "
        f"peak on the defect {np.mean(peaks):.0%}; "
        f"CPU: {learned - started:.0f} s to learn, {milliseconds:.0f} ms an answer"
    )


def with_labels(train: list[Tile], test: list[Tile]) -> None:
    learner = taught(train)
    for max_miss in None, MAX_MISS:
        answers = learner.answer_many([tile.path for tile in test], max_miss=max_miss)
        said = learner.report(max_miss=max_miss).inspection
        sure_good = [
            (answer.label, answer.verdict) == (GOOD, "sure")
            for answer, tile in zip(answers, test, strict=True)
            if tile.label != GOOD
        ]
        print(
            f"All labels, max_miss {max_miss}: {rates(answers, test)}, "
            f"defects that are surely good {np.mean(sure_good):.1%}. "
            f"The report said: false alarms {said.false_alarms}, missed {said.missed}"
        )


def with_an_unseen_kind(train: list[Tile], test: list[Tile]) -> None:
    caught = {}
    for kind in sorted({tile.label for tile in test} - {GOOD}):
        learner = taught([tile for tile in train if tile.label != kind])
        answers = learner.answer_many([tile.path for tile in test if tile.label == kind])
        caught[kind] = [answer.abnormal for answer in answers]
    each = ", ".join(f"{kind} {np.mean(found):.0%}" for kind, found in caught.items())
    print(
        f"A kind never taught is caught in {np.concatenate([*caught.values()]).mean():.0%}: {each}"
    )


def main(folder: Path, masks: Path) -> None:
    print(machine.describe())
    threadpool_limits(1)
    train, test = tiles.read(folder, "train"), tiles.read(folder, "test")
    random.Random(0).shuffle(train)
    good = [tile for tile in train if tile.label == GOOD]
    for seed in SEEDS:
        from_good_photos("Whole tiles", tiles.good_ones(train, seed), test, masks)
        from_good_photos("Any photos", random.Random(seed).sample(good, tiles.TAUGHT), test, masks)
    unnamed = [tile._replace(group=None) for tile in tiles.good_ones(train, SEEDS[0])]
    from_good_photos("Whole tiles, with no groups given", unnamed, test, masks)
    with_labels(train, test)
    with_an_unseen_kind(train, test)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
