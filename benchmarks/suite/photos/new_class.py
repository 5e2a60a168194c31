"""What a class of a few photos costs the others, and how often it is found itself."""

import numpy as np

from harness import Table
from onstream_learner.methods.block_ridge import BlockRidge
from suite.photos.taught import Taught

SEED, CLASSES, PHOTOS = 1, 12, 3
ROWS = "Accuracy that the others lose", "The most that they lose", "Recall of the new class"


def table(sets: dict[str, Taught]) -> Table:
    columns = []
    for taught in sets.values():
        labels = np.random.default_rng(SEED).permutation(taught.model.classes)[:CLASSES]
        losses, recalls = np.array([trial(taught, label) for label in labels]).T
        columns.append([f"{share:.1%}" for share in (losses.mean(), losses.max(), recalls.mean())])
    return Table("new-class", ("A new class", *sets), [*zip(ROWS, *columns, strict=True)])


def trial(taught: Taught, new: str) -> tuple[float, float]:
    """Returns the accuracy that the other classes lose to `new`, and its recall."""
    classes = [*(label for label in taught.model.classes if label != new), new]
    features, labels, head = taught.train_features, taught.train_labels, BlockRidge(taught.blocks)

    def is_right() -> np.ndarray:
        weight, bias = head.solve()
        return np.array(classes)[(taught.features @ weight.T + bias).argmax(1)] == taught.truth

    for row, label in enumerate(classes[:-1]):
        for sample in features[labels == label]:
            head.add(sample, row)
    before = is_right()
    for sample in features[labels == new][:PHOTOS]:
        head.add(sample, len(classes) - 1)
    after, is_new = is_right(), taught.truth == new
    return before[~is_new].mean() - after[~is_new].mean(), after[is_new].mean()
