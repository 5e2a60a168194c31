"""Maps each class's label, which is its name, to its row of the head."""

from msgspec import Struct


class Classes(Struct):
    """A class never changes its row, and a retired class's row is never used again."""

    rows: dict[str, int] = {}  # the classes in training, in the order that they appeared
    samples: list[int] = []  # the number of training samples, by row
    labels: dict[str, None] = {}  # an ordered set: those classes, and any that are only held out
    aliases: dict[str, str] = {}  # as `ClassNames` gives them

    def samples_of(self, label: str) -> int:
        return self.samples[self.rows[label]] if label in self.rows else 0

    def add_sample(self, label: str) -> int:
        """Count a training sample, and return its row. A new class gets the next row."""
        row = self.rows.setdefault(label, len(self.samples))
        if row == len(self.samples):
            self.samples.append(0)
        self.samples[row] += 1
        return row

    def label_of(self, row: int) -> str:
        return next(label for label, number in self.rows.items() if number == row)

    def end(self, label: str, into: str | None) -> None:
        """Drop a class, or merge it `into` another. If that is not in training, this renames it."""
        if into and into not in self.rows:
            self.rows = {into if name == label else name: row for name, row in self.rows.items()}
        elif (row := self.rows.pop(label, None)) is not None and into:
            self.samples[self.rows[into]] += self.samples[row]
        if label in self.labels and into:
            self.labels[into] = None
        self.labels.pop(label, None)
