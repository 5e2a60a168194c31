"""Decides which of a table's columns hold the path, label, split, group and time."""

import re
from collections import Counter

from onstream_core.errors import DataError
from onstream_core.library.label_file import ID_COLUMN, unescape
from onstream_producer.readers import labels, splits
from onstream_producer.readers.files import has_image_suffix
from onstream_producer.readers.labels import as_flag
from onstream_producer.readers.tables.table import NoLabelsError, Source, Table, column_name
from onstream_producer.settings import StreamSettings

# For each role, groups of names. The first group that the table has decides.
USUAL_NAMES = {
    "path": [
        "path",
        "filepath imagepath imgpath relativepath filename file imagefile imagename image imageid "
        "img photo picture",
    ],
    "label": [
        "label",
        "labels class classname classlabel labelname category target tag",
        "choice choices tags classid labelid categoryid groundtruth",
    ],
    "split": ["split", " ".join(splits.SPLIT_COLUMNS)],
    "time": ["time", "timestamp datetime date createdat capturedat takenat"],
    "bucket": [],
    "group": ["group"],
}
# Columns that are never taken for the label just because no other is left.
BOOKKEEPING = (
    "id index unnamed0 indexlevel0 width height size url license source confidence score "
    "text caption prompt description note notes comment comments remark remarks "
    "time timestamp datetime date createdat updatedat onstreamid "
    "annotator annotationid leadtime agreement wascancelled"  # Label Studio's
)
NEVER_LABELS = {*BOOKKEEPING.split()}
NO_CLASS = "Unlabeled"  # among columns for each class, the one that marks a row with none
SAMPLED_ROWS = 50


class ColumnError(DataError):
    """A column is missing, or several could be meant."""


def is_header(cells: list[str], settings: StreamSettings) -> bool:
    """Whether a row names both a path column and a label column."""
    names = {*map(column_name, cells)}
    given = {"path": settings.path_column, "label": settings.label_column}
    return not any(map(has_image_suffix, cells)) and all(
        names & {column_name(name)} if name else names & _usual_names(role)
        for role, name in given.items()
    )


def is_export(header: list[str]) -> bool:
    """Whether `onstream export` wrote the table. Each label is then one class, as it stands."""
    return column_name(ID_COLUMN) in map(column_name, header)


def _usual_names(role: str) -> set[str]:
    return {*" ".join(USUAL_NAMES[role]).split()}


class Columns:
    """Each role's column, by index. Without a header, columns are called 1, 2, 3 and so on."""

    def __init__(self, source: Source, table: Table, settings: StreamSettings) -> None:
        self._source, self._table = source, table
        self.is_export = is_export(table.header or [])
        width = len(next(iter(table.rows.values()), []))
        self._titles = table.header or [str(n + 1) for n in range(width)]
        self.names = [*map(column_name, self._titles)]
        self._cells = [*zip(*table.rows.values(), strict=True)] or [()] * len(self.names)
        self.path = self._path(settings.path_column)
        # Totals, units and notes among the rows say nothing about what a column holds.
        self.image_rows = {
            n: row for n, row in table.rows.items() if self._may_be_image(row[self.path])
        }
        self._cells = [*zip(*self.image_rows.values(), strict=True)] or self._cells
        self.time = self._one("time", settings.time_column) if settings.stream == "files" else None
        is_bucketed = settings.stream == "buckets"
        self.bucket = self._one("bucket", settings.bucket_column) if is_bucketed else None
        named = self._named("label", settings.label_column)
        self.split = self._one("split", settings.split_column)
        if self.split is None:
            self.split = self._split_by_content(named)
        self._classes = [] if settings.label_column else self._one_hot(named)
        # The name of a label column that was taken only because there is no other.
        self.guessed: str | None = None
        if not self._classes:
            self._label = self._single("label", named) if named else self._only_other()
            unused = {*self.names} - {self.names[self._label]}
            if "choice" in unused and not settings.label_column:
                source.warn("the column choice is not used: set label_column if it has the labels")
        used = self.path, self.split, self.time, self.bucket, *(self._classes or [self._label])
        groups = [n for n in self._named("group", None) if n not in used]
        self._group = self._single("group", groups) if groups else None

    def group(self, row: list[str]) -> str:
        """Returns a row's group, or "" if it has none."""
        cell = "" if self._group is None else row[self._group]
        return unescape(cell) if self.is_export else cell

    def label(self, row: list[str]) -> str:
        """Returns a row's class, or "" if it has none."""
        if self.is_export and not self._classes:
            return unescape(row[self._label])
        if not self._classes:
            return labels.single_label(row[self._label])
        flags = {self._titles[n]: as_flag(row[n]) for n in self._classes}
        if unclear := [title for title in flags if flags[title] is None]:
            raise DataError(f"the column {unclear[0]} is for one class: write 0 or 1 in it")
        marked = [title for title in flags if flags[title] and title != NO_CLASS]
        if len(marked) > 1:
            raise labels.several_labels(marked)
        return marked[0] if marked else ""

    def _may_be_image(self, cell: str) -> bool:
        return bool(re.search(r"\.[A-Za-z]\w*$|/", cell)) or self._source.is_image(cell)

    def _named(self, role: str, given: str | None) -> list[int]:
        """Returns the columns that a setting names, or else those with the role's usual names."""
        groups = [[column_name(given)]] if given else [g.split() for g in USUAL_NAMES[role]]
        for group in groups:
            if found := [n for n, name in enumerate(self.names) if name in group]:
                return [n for n in found if given and self._titles[n] == given] or found
        if given and given.isdecimal() and 1 <= int(given) <= len(self.names):
            return [int(given) - 1]
        if given:
            raise self._error(f"no {role} column {given!r}", role, [*range(len(self.names))])
        return []

    def _one(self, role: str, given: str | None) -> int | None:
        found = self._named(role, given)
        return self._single(role, found) if found else None

    def _single(self, role: str, found: list[int]) -> int:
        if len({self._cells[n] for n in found}) > 1:
            titles = " and ".join(self._titles[n] for n in found)
            raise self._error(f"{role} columns {titles}", role, found)
        return found[0]

    def _error(self, cause: str, role: str, choices: list[int]) -> ColumnError:
        titles = [self._titles[n] for n in choices]
        if len({*titles}) < len(titles) or not all(titles) or not self._table.header:
            titles = [f"{n + 1} ({next(filter(None, self._cells[n]), '')!r:.30})" for n in choices]
        fix = "keep one" if role == "group" else f"set {role}_column to one of {', '.join(titles)}"
        return ColumnError(f"{self._source.file} has {cause}: {fix}")

    def _path(self, given: str | None) -> int:
        named = self._named("path", given)
        if given or (len(named) == 1 and any(map(self._source.is_image, self._sample(named[0])))):
            return self._single("path", named)
        # Prefers names with a suffix, then a usual title, then any title, then more images.
        scores = {
            n: (any(map(has_image_suffix, found)), n in named, bool(self.names[n]), len(found))
            for n in range(len(self.names))
            if self.names[n] not in _usual_names("label")
            if (found := {*filter(self._source.is_image, self._sample(n))})
        }
        if len(named) == 1 and not any(score[0] for score in scores.values()):
            return named[0]
        if best := [n for n in scores if scores[n] == max(scores.values())] or named:
            return self._single("path", best)
        raise NoLabelsError(
            f"{self._source.file} names no image that exists: give paths from its own folder"
        )

    def _sample(self, column: int) -> tuple[str, ...]:
        return self._cells[column][:: 1 + len(self._table.rows) // SAMPLED_ROWS]

    def _split_by_content(self, label_columns: list[int]) -> int | None:
        found = {
            self._titles[n]: n
            for n, name in enumerate(self.names)
            if n not in (self.path, *label_columns) and splits.states_splits(name, self._cells[n])
        }
        title = splits.choose_column([*found], self._source.warn)
        return None if title is None else found[title]

    def _others(self) -> list[int]:
        """Returns the columns that have no role yet, and could have to do with the label."""
        return [
            n
            for n, name in enumerate(self.names)
            if n not in (self.path, self.split, self.time, self.bucket)
            and name not in ("", *splits.FLAG_COLUMNS)
            and any(self._cells[n])
        ]

    def _one_hot(self, named: list[int]) -> list[int]:
        """Returns the columns, if there is one for each class. A class may be called `tag`."""
        others = self._others() if self._table.header else []
        flags = [n for n in others if _are_flags(self._cells[n])]
        for n in self._named("group", None):
            if named or n not in flags:  # Otherwise it is a class, such as in `portrait,group`.
                others, flags = ([m for m in columns if m != n] for columns in (others, flags))
        if self._source.file.name != "_classes.csv":  # Roboflow's has nothing but classes.
            flags = [n for n in flags if self.names[n] not in ("id", "index", "unnamed0")]
        elif flags == others:
            return flags
        if len(flags) < 2 or not {*named} <= {*flags}:
            return []
        rows = zip(*(map(as_flag, self._cells[n]) for n in flags), strict=True)
        marks = {row.count(True) for row in rows if None not in row}
        has_no_rival = not named and all(
            n in flags or self.names[n] in NEVER_LABELS for n in others
        )
        if marks == {1} or has_no_rival:
            return flags
        if named and self.names[named[0]] != "label":
            self._source.warn(
                f"the classes are the values of the column {self._titles[named[0]]}. "
                "If each column is a class, mark just one in every row"
            )
        return []

    def _only_other(self) -> int:
        others = [n for n in self._others() if self.names[n] not in NEVER_LABELS]
        others = [n for n in others if self.names[n] != "group"] or others
        if len(others) > 1:
            raise self._error("several columns that could be the label", "label", others)
        cells = self._cells[others[0]] if others else ()
        if not cells or len({*cells}) > max(20, 0.9 * len(cells)):  # captions, or measurements
            raise NoLabelsError(
                f"{self._source.file} has no label column: add one, or set label_column"
            )
        if self._table.header:
            self.guessed = self.names[others[0]]
            self._source.warn(f"the column {self._titles[others[0]]} is taken as the label")
        return others[0]


def _are_flags(cells: tuple[str, ...]) -> bool:
    """Allows a few slips, which are then refused with their lines."""
    counts = Counter(map(as_flag, cells))
    return not counts[None] or (counts[True] > 0 and counts[None] < len(cells) / 5)
