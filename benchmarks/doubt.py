"""The verdict `unknown`, the review queue and suspect labels, measured through `onstream up`.

    python benchmarks/doubt.py DATA UNRELATED [--preset NAME] [--limit N] [--parts PART,...]

docs/review.md describes each part. Every photo, label and verdict goes over HTTP. Only the part
`queue` scores the served snapshots in this process, which spares a pass over the test photos.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import mean, median
from uuid import uuid4

import numpy as np
import psutil

from onstream.cli.offline import OfflineConfig, latest_snapshot
from onstream_bench import machine
from onstream_bench.live import Photo, running, wait_until
from onstream_core import images
from onstream_core.bus import open_bus
from onstream_core.config.limits import Limits
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Topic
from onstream_producer.readers.sources import open_data
from onstream_producer.settings import StreamSettings

PARTS = "unknown", "suspects", "new_classes", "queue", "throughput"
UNRELATED, MOST_ASKED, WAITING = 400, 800, 5000
RANDOM_DRAWS, PAGE, TURNS = 3, 16, 5


def load(source, split, rng, most=None):
    data = open_data(StreamSettings(data=source))
    items = rng.permutation(getattr(data, split))[:most]
    photos = (Photo(f"{split}-{n}", data.image(n), data.classes[data.labels[n]]) for n in items)
    # TrashNet has a few identical images under two labels, and the second would be refused.
    return [*{photo.file: photo for photo in photos}.values()]


def auroc(positives, negatives):
    gaps = np.subtract.outer(positives, negatives)
    return np.mean(gaps > 0) + np.mean(gaps == 0) / 2


class Benchmark:
    def __init__(self, options, folder):
        self.options, self.folder, rng = options, folder, np.random.default_rng(options.seed)
        self.values = {"preset": options.preset, "device": "cpu"}
        self.train = load(options.data, "train", rng, options.limit)
        self.test = load(options.data, "test", rng, options.limit)
        self.unrelated = load(options.unrelated, "test", rng, UNRELATED)
        self.classes = sorted({photo.label for photo in self.train})
        self.is_frozen, self.rng = options.preset == "pretrained", rng

    @cached_property
    def base(self):
        """A state that was taught every training photo, and its answers on the test photos."""
        with running(state := self.folder / "base", **self.values) as service:
            service.teach(self.train)
            return state, service.predict(self.test)

    def copy_of_base(self):
        return shutil.copytree(self.base[0], self.folder / uuid4().hex)

    @contextmanager
    def taught(self, photos):
        """A frozen backbone unlearns exactly, so corrections can stand for teaching anew."""
        if not self.is_frozen:
            with running(self.folder / uuid4().hex, **self.values) as service:
                service.teach(photos)
                yield service
            return
        with running(self.copy_of_base(), **self.values) as service:
            for label in {*self.classes} - {photo.label for photo in photos}:
                service.send("POST", "/classes/retire?wait=true", label=label)
            for photo in sorted({*photos} - {*self.train}):
                service.send("PUT", f"/samples/{photo.id}", label=photo.label)
            service.settle()
            yield service

    def unknown(self):
        with running(self.copy_of_base(), **self.values) as service:
            service.settle()
            unrelated = service.predict(self.unrelated)
        for kind, answers in ("test", self.base[1]), ("unrelated", unrelated):
            share = mean(answer["verdict"] == "unknown" for answer in answers)
            print(f"{share:.1%} of {len(answers):,} {kind} photos are unknown")

    def suspects(self):
        rivals = {label: Counter() for label in self.classes}
        for answer, photo in zip(self.base[1], self.test, strict=True):
            guesses = (guess["label"] for guess in answer["top"])
            rivals[photo.label][next(guess for guess in guesses if guess != photo.label)] += 1
        changes = {
            "at random": lambda label: self.rng.choice([c for c in self.classes if c != label]),
            "to the most similar class": lambda label: rivals[label].most_common(1)[0][0],
        }
        tenth = len(self.train) // 10
        for name, change in changes.items():
            wrong = {self.train[n].id for n in self.rng.permutation(len(self.train))[:tenth]}
            noisy = [
                p._replace(label=str(change(p.label))) if p.id in wrong else p for p in self.train
            ]
            with self.taught(noisy) as service:
                listed = service.get("/samples", suspect=True, limit=tenth)
            found = sum(sample["id"] in wrong for sample in listed)
            print(f"{tenth} changed {name}: {found} of the top {len(listed)} suspects are wrong")

    def new_classes(self):
        asked, scores = self.test[:MOST_ASKED], []
        groups = np.array_split(self.rng.permutation(self.classes), self.options.groups)
        for left_out in groups:
            with self.taught([p for p in self.train if p.label not in left_out]) as service:
                novelty = np.array([answer["novelty"] for answer in service.predict(asked)])
            is_new = np.isin([photo.label for photo in asked], left_out)
            scores.append(auroc(novelty[is_new], novelty[~is_new]))
        print(f"AUROC {mean(scores):.3f}, the mean of {np.round(scores, 3)}")

    def queue(self):
        """Starts from one random photo of two classes, since /predict needs a model."""
        budget, random_budget = self.options.labels
        seeds = [self.train[0], next(p for p in self.train if p.label != self.train[0].label)]
        pool = {photo.id: photo for photo in self.train if photo not in seeds}
        with running(state := self.folder / "queue", **self.values) as service:
            service.teach(seeds)
            service.predict([*pool.values()], record=True)
            self.wait_for_queue(service)
            for given in range(len(seeds), budget, PAGE):
                items = service.get("/review", limit=min(PAGE, budget - given))
                service.label([pool[item["id"]] for item in items])
                service.get("/review", limit=1)  # The queue judges its photos with the new model.
                time.sleep(2)
            print(f"{budget} labels from the queue: {self.accuracy_of(state):.1%}")
            self.time_review(service, state)
        accuracies = []
        for _ in range(RANDOM_DRAWS):
            with running(state := self.folder / uuid4().hex, **self.values) as service:
                chosen = self.rng.permutation(len(self.train))[:random_budget]
                service.teach(self.train[n] for n in chosen)
            accuracies.append(self.accuracy_of(state))
        each = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
        print(f"{random_budget} random labels: {mean(accuracies):.1%}, the mean of {each}")

    def time_review(self, service, state):
        """Fills the queue by publishing its predictions again, under new ids."""
        with open_bus(OfflineConfig.of({"state": str(state)})) as bus:
            while service.get("/status")["review_waiting"] < WAITING:
                offsets = {0: 0}
                for _ in range(len(self.train) // 100):
                    entries, offsets = bus.read(Topic.PREDICTIONS, offsets, 100)
                    again = [replace(e.record, key=uuid4().hex.encode()) for e in entries]
                    bus.publish(Topic.PREDICTIONS, again)
                self.wait_for_queue(service)
        replies = [service.client.get("/review").raise_for_status() for _ in range(20)]
        ms = [1000 * reply.elapsed.total_seconds() for reply in replies]
        print(
            f"/review with {WAITING:,} waiting: median {median(ms):.0f} ms, at most {max(ms):.0f}"
        )

    def throughput(self):
        """The baseline's snapshot has no assessment, and it records nothing, so it has no queue."""
        plain, full = self.copy_of_base(), self.copy_of_base()
        snapshot = latest_snapshot(config := OfflineConfig.of({"state": str(plain)}), None)
        with open_bus(config) as bus:
            stripped = replace(snapshot, version=snapshot.version + 1, assessment=None)
            bus.send(SnapshotStore(config.storage).save(stripped))
        asked = self.test[: 100 if self.is_frozen else 1000]

        def turn(service, record):
            wait_until(lambda: service.client.get("/readyz").is_success)
            process, photos = (
                psutil.Process(service.pid),
                [p._replace(id=uuid4().hex) for p in asked],
            )
            cpu, clock = sum(process.cpu_times()[:2]), time.perf_counter()
            service.predict(photos, record=record)
            clock = time.perf_counter() - clock
            time.sleep(1)  # The recorder and the queue finish their work.
            return clock, sum(process.cpu_times()[:2]) - cpu

        with running(plain, "serve") as without, running(full, "serve") as with_verdicts:
            turns = [
                np.divide(turn(without, False), turn(with_verdicts, True)) for _ in range(TURNS)
            ]
        by_clock, by_cpu = np.median(turns, 0)
        print(f"/predict keeps {by_clock:.0%} of its throughput, and {by_cpu:.0%} by CPU time")

    def accuracy_of(self, state):
        model = latest_snapshot(OfflineConfig.of({"state": str(state)}), None).model
        if not (self.is_frozen and hasattr(self, "_features")):
            pixels = np.stack([images.decode(p.file, model.size, Limits()) for p in self.test])
            self._features = model.run(pixels).features
        answers = model.classify(self._features).argmax(1)
        return mean(model.classes[n] == p.label for n, p in zip(answers, self.test, strict=True))

    @staticmethod
    def wait_for_queue(service):
        def has_stopped_growing():
            before = service.get("/status")["review_waiting"]
            service.get("/review", limit=1)  # A queue that is in use works at full speed.
            time.sleep(3)
            return service.get("/status")["review_waiting"] == before

        wait_until(has_stopped_growing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("unrelated", help="data whose test photos show none of the classes")
    parser.add_argument("--preset", default="pretrained")
    parser.add_argument("--limit", type=int, help="the most training photos, and test photos")
    parser.add_argument("--groups", type=int, default=3, help="of classes, each left out in turn")
    parser.add_argument("--labels", type=int, nargs=2, default=(128, 384), help="queue, and random")
    parser.add_argument("--parts", type=lambda text: text.split(","), default=PARTS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(machine.describe())
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(options, Path(folder))
        for part in options.parts:
            print(f"\n{part}", flush=True)
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
