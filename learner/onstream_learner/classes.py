"""The classes that a learner knows, and what has become of those that ended."""

from msgspec import Struct


class Classes(Struct):
    """A class keeps its row of the head for life, and no later class gets that row."""

    rows: dict[str, int] = {}  # of the classes being trained, in the order that they appeared
    samples: list[int] = []  # by row
    labels: dict[str, None] = {}  # an ordered set: those classes, and any that are only held out
    aliases: dict[str, str] = {}  # from each label that was merged away

    def meant_by(self, label: str) -> str:
        return self.aliases.get(label, label)

    def samples_of(self, label: str) -> int:
        return self.samples[self.rows[label]] if label in self.rows else 0

    def add_sample(self, label: str) -> int:
        """Returns its class's row, which is new if the class is."""
        row = self.rows.setdefault(label, len(self.samples))
        if row == len(self.samples):
            self.samples.append(0)
        self.samples[row] += 1
        return row

    def name_of(self, row: int) -> str:
        return next(name for name, number in self.rows.items() if number == row)

    def retire(self, label: str) -> None:
        """It may come back, as a new class."""
        self.rows.pop(label, None)
        self.labels.pop(label, None)
        self.aliases = {old: new for old, new in self.aliases.items() if label not in (old, new)}

    def merge(self, label: str, into: str) -> None:
        """Where `into` is not being trained, this is a change of name."""
        if into not in self.rows:
            self.rows = {into if name == label else name: row for name, row in self.rows.items()}
        elif label in self.rows:
            self.samples[self.rows[into]] += self.samples[self.rows.pop(label)]
        self.labels.pop(label, None)
        self.labels[into] = None
        self.aliases = {
            old: into if new == label else new for old, new in self.aliases.items() if old != into
        } | {label: into}
