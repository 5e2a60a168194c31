"""The commands that correct samples and classes. They wait for a running learner's outcome."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import click

from onstream import terminal
from onstream.cli.operating import existing_bus
from onstream.cli.options import of_one_classifier
from onstream_core.bus import Bus
from onstream_core.bus.tail import Tail
from onstream_core.config.settings import Job
from onstream_core.errors import SampleError
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Claim, Report
from onstream_core.wire.receipts import Outcome, Receipt
from onstream_core.wire.records import Rename

if TYPE_CHECKING:
    from onstream_core.actions.writer import Writer, Written

LONGEST_WAIT = 120  # seconds without a receipt
LEARNER_TIMEOUT = 30  # seconds without a heartbeat
POLL_SECONDS = 0.05
REPORTS_READ = 16  # at each poll
BATCH = 100  # corrections that are sent before waiting, so that one report holds their receipts


class LabellingConfig(LibraryConfig, does=(Job.CHECK_LABELS,)):
    pass


with_library, with_labels = of_one_classifier(LibraryConfig), of_one_classifier(LabellingConfig)


class Waiter:
    """Reads the learner's reports until they have a receipt."""

    def __init__(self, bus: Bus) -> None:
        self._reports, self._claims = Tail(bus, Report, REPORTS_READ), Tail(bus, Claim)
        self._report = Report()
        self._receipts: dict[str, Receipt] = {}  # by ticket
        self.has_given_up = self.learner_alive = False

    def receipt(self, written: "Written") -> Receipt | None:
        """None if no learner is running, or if it is far behind."""
        deadline = time.monotonic() + LONGEST_WAIT
        while True:
            self._poll()
            if receipt := self._receipts.get(written.ticket or ""):
                return receipt
            self.has_given_up |= time.monotonic() > deadline or not self.learner_alive
            if self.has_given_up:
                return None
            time.sleep(POLL_SECONDS)

    def _poll(self) -> None:
        for report in self._reports.read_new():
            self._report = report
            self._receipts |= {receipt.ticket: receipt for receipt in report.receipts}
        claim = self._claims.latest()
        heartbeat = max(self._report.time, claim.time if claim else 0)
        self.learner_alive = self._report.running and time.time() - heartbeat < LEARNER_TIMEOUT


@contextmanager
def open_writer(config: LibraryConfig) -> Iterator[tuple["Writer", Waiter]]:
    """All that one command writes is one action."""
    from onstream_core.actions.writer import Writer
    from onstream_core.library.following import Follower
    from onstream_core.library.reading import open_library

    with existing_bus(config) as bus:
        waiter = Waiter(bus)
        yield Writer(Follower(bus), open_library(config), config.limits), waiter
    if waiter.has_given_up:
        cause = "The learner is far behind" if waiter.learner_alive else "No learner is running"
        terminal.say(f"{cause}. The model changes once the learner has read this from the log.")


def say_outcome(written: "Written", waiter: Waiter, done: Callable[[str | None], str]) -> None:
    """`done` describes the write, given the label that it led to."""
    if decided := waiter.receipt(written) or written.decision:
        if decided.outcome in (Outcome.UNKNOWN, Outcome.REFUSED):
            raise SampleError(str(decided.detail))
        note = f" Note that {decided.detail}." if decided.detail else ""
        terminal.say(done(decided.label) + note)


@click.command()
@click.argument("sample", metavar="ID")
@click.argument("label")
@with_labels
def relabel(config: LibraryConfig, sample: str, label: str) -> None:
    """Change a sample's label."""
    from onstream_core.actions import correcting

    with open_writer(config) as (writer, waiter):
        written = correcting.relabel(writer, sample, label)
        say_outcome(written, waiter, lambda label: f"{sample!r} is now labelled {label!r}.")


@click.command()
@click.argument("samples", metavar="ID...", nargs=-1, required=True)
@with_library
def remove(config: LibraryConfig, samples: tuple[str, ...]) -> None:
    """Remove samples, and erase their images."""
    from onstream_core.actions import correcting

    failures = []
    with open_writer(config) as (writer, waiter):
        for start in range(0, len(samples), BATCH):
            batch = {name: correcting.remove(writer, name) for name in samples[start:][:BATCH]}
            for name, written in batch.items():
                try:
                    say_outcome(written, waiter, partial(_removed, name))
                except SampleError as error:
                    failures.append(str(error))
        if note := writer.bus.erasure_note():
            terminal.say(f"{note}.")
        elif waiter.has_given_up:
            terminal.say("Copies of the image stay in the log until the learner has read this.")
    if failures:
        raise SampleError("; ".join(failures))


@click.command()
@click.argument("label")
@click.argument("into")
@with_labels
def merge(config: LibraryConfig, label: str, into: str) -> None:
    """Merge the class LABEL into the class INTO, or rename it."""
    from onstream_core.actions import correcting

    with open_writer(config) as (writer, waiter):
        written = correcting.end_class(writer, label, into)
        is_rename = written.decision and isinstance(written.decision.change, Rename)
        verb = "renamed to" if is_rename else "merged into"
        say_outcome(written, waiter, lambda into: f"{label!r} is {verb} {into!r}.")


@click.command()
@click.argument("label")
@with_labels
def unmerge(config: LibraryConfig, label: str) -> None:
    """Undo the merge of the class LABEL."""
    from onstream_core.actions.undoing import Undo

    with open_writer(config) as (writer, waiter):
        written = (undo := Undo(writer, waiter.receipt)).of_merge(label)
        done = f"{label!r} is a class again, with {undo.restored:,} samples."
        say_outcome(written, waiter, lambda _: done)


@click.command()
@click.argument("label")
@with_library
def retire(config: LibraryConfig, label: str) -> None:
    """Stop predicting a class, and drop its samples."""
    from onstream_core.actions import correcting

    with open_writer(config) as (writer, waiter):
        say_outcome(correcting.end_class(writer, label), waiter, lambda _: f"{label!r} is retired.")


def _removed(sample_id: str, _: str | None) -> str:
    return f"{sample_id!r} is removed."
