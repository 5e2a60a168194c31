"""Which class each label stands for."""

from collections.abc import Collection, Mapping
from typing import Self

from msgspec import Struct

from onstream_core.wire.records import Rename, Retire, Unmerge


class ClassNames(Struct):
    """A class is a number, which it keeps through renames and merges.

    An alias is a label that stands for a class of another name: either the name of a class that
    was merged, or the former name of one that was renamed.
    """

    names: list[str] = []  # by number
    numbers: dict[str, int] = {}  # If classes share a name, the one that was given it last.
    merged: dict[int, int] = {}  # the class that each was merged into directly
    former: dict[str, int] = {}

    @classmethod
    def of(cls, aliases: Mapping[str, str]) -> Self:
        names = cls()
        for label, into in aliases.items():
            names.merged[names.number(label)] = names.number(into)
        return names

    def find(self, label: str) -> int | None:
        """The class that `label` names, which may have been merged into another since."""
        return self.former.get(label, self.numbers.get(label))

    def number(self, label: str) -> int:
        """Like `find`, but a new label gets a new class."""
        if (number := self.find(label)) is None:
            number = self.numbers[label] = len(self.names)
            self.names.append(label)
        return number

    def path(self, number: int) -> list[int]:
        """A class, and then each class that its samples have been merged into."""
        path = [number]
        while path[-1] in self.merged:
            path.append(self.merged[path[-1]])
        return path

    def resolve(self, number: int) -> int:
        return self.path(number)[-1]

    def canonical(self, label: str) -> str:
        """The name of the class that `label` stands for."""
        number = self.find(label)
        return label if number is None else self.names[self.resolve(number)]

    def target(self, label: str) -> int | None:
        """The class that an alias leads to directly, or None if `label` is no alias."""
        return self.former.get(label, self.merged.get(self.numbers.get(label, -1)))

    def aliases(self) -> dict[str, str]:
        labels = *(self.names[number] for number in self.merged), *self.former
        return {label: name for label in labels if (name := self.canonical(label)) != label}

    def aliases_of(self, number: int) -> list[str]:
        """The labels that lead to this class, or through it."""
        targets = ((label, self.target(label)) for label in self.aliases())
        return [label for label, n in targets if n is not None and number in self.path(n)]

    def apply(self, change: Rename | Retire | Unmerge) -> None:
        """Follow a change that `rules.decide` has accepted."""
        match change:
            case Rename(label, into):
                self._rename(label, into)
            case Retire(label, str(into)):
                self.merged[self.number(label)] = self.number(into)
            case Retire(label):
                self._free_aliases(self.number(label))
            case Unmerge(label, into, along):
                self._unmerge(label, into, along)

    def _rename(self, label: str, into: str) -> None:
        """A class that has no samples may lose its name, and then nothing leads to it."""
        number = self.number(label)
        if into in self.numbers and self.canonical(into) == into:
            self._free_aliases(self.resolve(self.number(into)))
        self.former.pop(into, None)
        self.names[number], self.numbers[into], self.former[label] = into, number, number
        del self.numbers[label]
        if label in self.names:  # The class that had the name before gets it back.
            self.numbers[label] = max(n for n, name in enumerate(self.names) if name == label)

    def _unmerge(self, label: str, into: str | None, along: Collection[str]) -> None:
        """The aliases in `along` go with `label`, and every other one stays with its class."""
        names = self.aliases()
        # An alias moves those that lead through it, so it is settled before them.
        others = sorted(names.keys() - {label}, key=self._depth)
        target = None if into is None else self.number(into)
        self.former.pop(label, None)
        if target is None or self.canonical(label) != self.names[self.resolve(target)]:
            self._point(label, target)
        for alias in others:
            wanted = self.canonical(label) if alias in along else names[alias]
            if wanted != alias and self.canonical(alias) != wanted:
                self._point(alias, self.number(wanted))

    def _depth(self, alias: str) -> tuple[int, str]:
        return len(self.path(self.number(alias))) + (alias in self.former), alias

    def _free_aliases(self, number: int) -> None:
        for alias in self.aliases_of(number):
            self._point(alias, None)

    def _point(self, label: str, target: int | None) -> None:
        """Make `label` an alias of the class `target`, or else free it."""
        is_former = self.former.pop(label, None) is not None or label not in self.numbers
        if target is None:
            self.merged.pop(self.numbers.get(label, -1), None)
        elif is_former:
            self.former[label] = target
        else:
            self.merged[self.numbers[label]] = target
