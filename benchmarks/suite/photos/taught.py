"""A data set with a state that was taught all its training photos."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import onstream
from harness import Bench
from harness.photos import distinct, in_classes, shuffled
from onstream.cli.offline import OfflineConfig, latest_snapshot
from onstream_bench.live import Service
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.snapshots.store import Snapshot


def snapshot_of(state: Path) -> Snapshot:
    return latest_snapshot(OfflineConfig.of({"state": str(state)}), None)


class Taught:
    def __init__(self, bench: Bench, name: str) -> None:
        self.bench, self.state = bench, bench.new_state()
        self.train = distinct(shuffled(in_classes(bench.data, f"{name}/train")))
        self.test = shuffled(in_classes(bench.data, f"{name}/test"))
        self.truth = np.array([photo.label for photo in self.test])
        with bench.up(self.state) as service:
            service.teach(self.train, split="train")
        self.model = snapshot_of(self.state).model
        pixels = [images.decode(photo.file, self.model.size, Limits()) for photo in self.test]
        self.features = self.model.run(np.stack(pixels)).features
        learner = onstream.Learner.load(self.state, device="cpu")._core
        kept, rows, _ = learner.method.kept()
        self.blocks = [*learner.method.feature_blocks]
        self.train_features = np.array(kept, np.float32)
        self.train_labels = np.array(learner.classes)[rows]

    @contextmanager
    def copy(self) -> Iterator[tuple[Service, Path]]:
        with self.bench.up(state := shutil.copytree(self.state, self.bench.new_state())) as service:
            service.settle()
            yield service, state

    def accuracy_of(self, state: Path) -> float:
        model = snapshot_of(state).model
        answers = np.array(model.classes)[model.classify(self.features).argmax(1)]
        return float(np.mean(answers == self.truth))

    def probe(self, blocks: int | None = None) -> float:
        """The accuracy of an offline classifier on the first blocks of the learner's features."""
        width = sum(self.blocks[:blocks])
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        probe.fit(self.train_features[:, :width], self.train_labels)
        return float(probe.score(self.features[:, :width], self.truth))
