"""The harness writes tables into the manual, and the manual has just the benchmarks' tables."""

import ast
from collections import Counter

import pytest

import support
from harness.tables import MACHINES, Manual, Table

PAGE = "Before\n\n<!-- table: {} -->\n{}<!-- /table -->\n\nAfter\n"


@pytest.fixture
def manual(tmp_path):
    (tmp_path / "docs" / "deep").mkdir(parents=True)
    (tmp_path / "README.md").write_text(PAGE.format("a", "old\n") + PAGE.format("b", "other\n"))
    (tmp_path / "docs" / "deep" / "a.md").write_text(PAGE.format("a", ""))
    (tmp_path / "docs" / "figures.md").write_text(PAGE.format(MACHINES, ""))
    return Manual(tmp_path)


def test_a_table_is_rewritten_wherever_it_stands_and_nothing_else_is(manual, tmp_path):
    manual.write(Table("a", ("x", "y"), [(1, r"\1")]), "laptop")
    written = PAGE.format("a", "| x | y |\n|---|---|\n| 1 | \\1 |\n")
    assert (tmp_path / "README.md").read_text() == written + PAGE.format("b", "other\n")
    assert (tmp_path / "docs" / "deep" / "a.md").read_text() == written


def test_the_manual_says_which_machine_measured_each_table(manual):
    for name, machine in ("a", "laptop, 2 cores"), ("b", "laptop, 2 cores"), ("a", "server"):
        manual.write(Table(name, ["x"], []), machine)
    assert manual.machines() == {"a": "server", "b": "laptop, 2 cores"}
    manual.write(Table("b", ["x"], []), "server")
    assert manual.tables()[MACHINES] == "| Machine | Tables |\n|---|---|\n| server | `a`, `b` |\n"


@pytest.mark.parametrize(
    ("table", "error"), [(Table("c", ["x"], []), "no page"), (Table("a", ["x"], [(1, 2)]), "fit")]
)
def test_a_table_with_no_place_or_a_ragged_row_changes_nothing(manual, table, error):
    before = manual.tables()
    with pytest.raises((LookupError, ValueError), match=error):
        manual.write(table, "laptop")
    assert manual.tables() == before


def test_each_marked_table_has_one_benchmark_and_the_reverse():
    """The modules are parsed, since importing their libraries would take seconds."""
    declared = Counter(
        name
        for module in (support.ROOT / "benchmarks" / "suite").rglob("*.py")
        for node in ast.parse(module.read_bytes()).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "TABLES"
        for name in ast.literal_eval(node.value)
    )
    assert declared == Counter(Manual(support.ROOT).tables().keys() - {MACHINES})


def test_every_published_table_names_its_machine():
    manual = Manual(support.ROOT)
    filled = {name for name, body in manual.tables().items() if body} - {MACHINES}
    assert manual.machines().keys() == filled
