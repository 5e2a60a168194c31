"""Writes tables into the manual, and keeps its record of the machine that measured each."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MACHINES = "machines"  # the table that holds that record
MARKED = re.compile(r"^<!-- table: (\S+) -->\n(.*?)^<!-- /table -->$", re.MULTILINE | re.DOTALL)


class Table(NamedTuple):
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        if any(len(row) != len(self.header) for row in self.rows):
            raise ValueError(f"a row of table {self.name} does not fit its header")
        header, *rows = (f"| {' | '.join(map(str, row))} |\n" for row in (self.header, *self.rows))
        return "".join([header, "|---" * len(self.header) + "|\n", *rows])


class Manual:
    def __init__(self, root: Path) -> None:
        self._root = root

    @property
    def _pages(self) -> list[Path]:
        """Found anew each time, since pages may come and go during a long benchmark."""
        return [self._root / "README.md", *sorted(self._root.glob("docs/**/*.md"))]

    def tables(self) -> dict[str, str]:
        """What stands between each pair of markers, by the table's name."""
        texts = (page.read_text(encoding="utf-8") for page in self._pages)
        return {name: body for text in texts for name, body in MARKED.findall(text)}

    def machines(self) -> dict[str, str]:
        """The machine that measured each table, by the table's name."""
        rows = re.findall(r"^\| (.*) \| (`.*`) \|$", self.tables()[MACHINES], re.MULTILINE)
        return {name.strip("`"): machine for machine, names in rows for name in names.split(", ")}

    def write(self, table: Table, machine: str) -> None:
        self._replace(table)
        names: dict[str, list[str]] = {}
        marked = self.tables()
        for name, measured_on in sorted((self.machines() | {table.name: machine}).items()):
            if name in marked:
                names.setdefault(measured_on, []).append(f"`{name}`")
        rows = [(measured_on, ", ".join(each)) for measured_on, each in names.items()]
        self._replace(Table(MACHINES, ("Machine", "Tables"), rows))

    def _replace(self, table: Table) -> None:
        if table.name not in self.tables():
            raise LookupError(f"no page has the line <!-- table: {table.name} -->")
        block = f"<!-- table: {table.name} -->\n{table.markdown()}<!-- /table -->"
        for page in self._pages:
            old = page.read_text(encoding="utf-8")
            new = MARKED.sub(lambda found: block if found[1] == table.name else found[0], old)
            if new != old:
                page.write_text(new, encoding="utf-8")
