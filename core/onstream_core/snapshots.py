"""Immutable, self-describing models in a folder. The learner writes them and the API reads them."""

from dataclasses import asdict, dataclass

import torch

from onstream_core import archive
from onstream_core.model import Model, Preprocessing
from onstream_core.networks import Classifier


@dataclass(frozen=True)
class Snapshot:
    version: int
    samples_seen: int
    model: Model


class SnapshotStore(archive.Series):
    def save(self, snapshot: Snapshot) -> None:
        model = snapshot.model
        weights = model.network.state_dict()
        for name in "head.weight", "head.bias":
            weights[name] = weights[name][: len(model.classes)]
        tree = {
            "samples_seen": snapshot.samples_seen,
            "backbone": model.network.name,
            "head": "linear",
            "preprocessing": asdict(model.preprocessing),
            "classes": model.classes,
            "weights": weights,
        }
        archive.save(self.path(snapshot.version), "snapshot", tree)

    def load(self, version: int) -> Snapshot:
        tree = archive.load(self.path(version), "snapshot")
        network = Classifier(tree["backbone"], len(tree["classes"]))
        network.load_state_dict(tree["weights"])
        network.to(memory_format=torch.channels_last)
        model = Model(network, Preprocessing(**tree["preprocessing"]), tuple(tree["classes"]))
        return Snapshot(version, tree["samples_seen"], model)
