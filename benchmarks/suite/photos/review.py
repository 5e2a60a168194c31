"""The verdict `unknown`, suspect labels, and the review queue beside random labels."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import numpy as np
from sklearn.metrics import roc_auc_score

from harness import Table
from harness.photos import shuffled
from onstream_bench.live import Photo, Service, wait_until
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.doubt.verdicts import UNDECIDED, Judge
from onstream_core.networks.model import Outputs
from suite.photos.taught import Taught, snapshot_of

SEED, UNRELATED, RANDOM_DRAWS, PAGE = 1, 400, 3, 16
# The groups of classes that are left out in turn, the labels from the queue, and more random ones.
SIZES = {"TrashNet": (3, 128, 384), "Grocery": (4, 267, 400)}

Cells = Iterator[tuple[str, str]]


def table(sets: dict[str, Taught]) -> Table:
    columns = []
    for (name, taught), other in zip(sets.items(), reversed(sets.values()), strict=True):
        groups, few, more = SIZES[name]
        cells = *unknown(taught, other, groups), *suspects(taught), *queue(taught, few, more)
        columns.append(dict(cells))
    return Table("review", ("What", *sets), [(n, *(c[n] for c in columns)) for n in columns[0]])


def novelty(state: Path, features: np.ndarray) -> np.ndarray:
    """As the API computes it, but from features, which spares a pass through the backbone."""
    snapshot = snapshot_of(state)
    judge = Judge(snapshot.model, snapshot.assessment, VerdictSettings().target_precision)
    sightings = judge.look(Outputs(snapshot.model.classify(features), features))
    return np.array([judge.verdict(seen, sure_from=1).novelty for seen in sightings])


def unknown(taught: Taught, other: Taught, groups: int) -> Cells:
    """A frozen backbone unlearns exactly, so retiring a class stands for never teaching it."""
    for name, features in ("Test", taught.features), ("Unrelated", other.features[:UNRELATED]):
        share = np.mean(novelty(taught.state, features) > UNDECIDED)
        yield f"{name} photos that are `unknown`", f"{share:.1%}"
    caught, aurocs = [], []
    classes = np.random.default_rng(SEED).permutation(sorted(taught.model.classes))
    for left_out in np.array_split(classes, groups):
        with taught.copy() as (service, state):
            for label in left_out:
                service.send("POST", "/classes/retire?wait=true", label=str(label))
            service.settle()
        scores, is_new = novelty(state, taught.features), np.isin(taught.truth, left_out)
        caught.extend(scores[is_new] > UNDECIDED)
        aurocs.append(roc_auc_score(is_new, scores))
    yield "Photos of untaught classes that are `unknown`", f"{np.mean(caught):.1%}"
    yield "AUROC of `novelty` for those", f"{mean(aurocs):.2f}"


def suspects(taught: Taught) -> Cells:
    rng, classes = np.random.default_rng(SEED), taught.model.classes
    rivals = {label: Counter[str]() for label in classes}
    for row, label in zip(taught.model.classify(taught.features), taught.truth, strict=True):
        rivals[label][next(g for g, _ in taught.model.likeliest(row, 2) if g != label)] += 1
    changes = {
        "a random class": lambda label: str(rng.choice([c for c in classes if c != label])),
        "the most similar class": lambda label: rivals[label].most_common(1)[0][0],
    }
    for name, change in changes.items():
        wrong = {p.id: p.label for p in shuffled(taught.train, rng)[: len(taught.train) // 10]}
        with taught.copy() as (service, _):
            for photo, label in wrong.items():
                service.send("PUT", f"/samples/{photo}", label=change(label))
            # Only a new sample shows that the model in service has all that came before it.
            service.teach(taught.test[:1], split="train")
            listed = service.get("/samples", suspect=True, limit=len(wrong))
        found = sum(sample["id"] in wrong for sample in listed)
        yield f"Labels changed to {name} that are found", f"{found / len(wrong):.1%}"


def queue(taught: Taught, few: int, more: int) -> Cells:
    """The queue starts from one random photo of two classes, since `/predict` needs a model."""
    bench, rng = taught.bench, np.random.default_rng(SEED)
    first, *others = shuffled(taught.train, rng)
    seeds = [first, next(photo for photo in others if photo.label != first.label)]
    pool = {photo.id: photo for photo in others if photo not in seeds}
    with bench.up(state := bench.new_state()) as service:
        service.teach(seeds)
        fill_queue(service, [*pool.values()])
        for given in range(len(seeds), few, PAGE):
            items = service.get("/review", limit=min(PAGE, few - given))
            service.label([pool[item["id"]] for item in items])
            service.get("/review", limit=1)  # The queue judges its photos with the new model.
            time.sleep(2)
    yield "Accuracy from the queue's labels", f"{taught.accuracy_of(state):.1%} from {few}"
    accuracies: dict[int, list[float]] = {few: [], more: []}
    for _ in range(RANDOM_DRAWS):
        drawn = shuffled(taught.train, rng)
        with bench.up(state := bench.new_state()) as service:
            for start, stop in (0, few), (few, more):
                service.teach(drawn[start:stop])
                accuracies[stop].append(taught.accuracy_of(state))
    for name, count in ("as many", few), ("more", more):
        yield f"Accuracy from {name} random labels", f"{mean(accuracies[count]):.1%} from {count}"


def fill_queue(service: Service, photos: list[Photo]) -> None:
    def has_stopped_growing() -> bool:
        before = service.get("/status")["review_waiting"]
        service.get("/review", limit=1)  # A queue that is in use works at full speed.
        time.sleep(3)
        return bool(service.get("/status")["review_waiting"] == before)

    service.predict(photos, record=True)
    wait_until(has_stopped_growing)
