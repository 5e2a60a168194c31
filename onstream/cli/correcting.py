"""The commands that correct samples and classes. They wait for a running learner's outcome."""

import time
from typing import TYPE_CHECKING

import click

from onstream import terminal
from onstream.cli.operating import existing_bus
from onstream.cli.options import configurable
from onstream_core.bus import Bus
from onstream_core.bus.tail import Tail
from onstream_core.config.settings import Job
from onstream_core.errors import SampleError
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Claim, Report
from onstream_core.wire.receipts import Outcome, Receipt
from onstream_core.wire.records import Correction, Relabel, Remove, Retire

if TYPE_CHECKING:
    from onstream_core.corrections import Corrector, Sent

LONGEST_WAIT = 120  # seconds without a receipt
LEARNER_TIMEOUT = 30  # seconds without a heartbeat
POLL_SECONDS = 0.05
REPORTS_READ = 16  # at each poll
BATCH = 100  # corrections that are sent before waiting, so that one report holds their receipts


class LabellingConfig(LibraryConfig, does=(Job.CHECK_LABELS,)):
    pass


with_library, with_labels = configurable(LibraryConfig), configurable(LabellingConfig)


class Waiter:
    """Reads the learner's reports until they have a receipt."""

    def __init__(self, bus: Bus) -> None:
        self._reports, self._claims = Tail(bus, Report, REPORTS_READ), Tail(bus, Claim)
        self._report = Report()
        self._receipts: dict[str, Receipt] = {}  # by ticket
        self._gave_up = False
        self.learner_alive = False

    def receipt(self, sent: "Sent") -> Receipt | None:
        """None if no learner is running, or if it is far behind."""
        deadline = time.monotonic() + LONGEST_WAIT
        while True:
            self._poll()
            if receipt := self._receipts.get(sent.ticket):
                return sent.amend(receipt)
            self._gave_up |= time.monotonic() > deadline
            if self._gave_up or not self.learner_alive:
                return None
            time.sleep(POLL_SECONDS)

    def _poll(self) -> None:
        for report in self._reports.read_new():
            self._report = report
            self._receipts |= {receipt.ticket: receipt for receipt in report.receipts}
        claim = self._claims.latest()
        heartbeat = max(self._report.time, claim.time if claim else 0)
        self.learner_alive = self._report.running and time.time() - heartbeat < LEARNER_TIMEOUT


def corrector(bus: Bus, config: LibraryConfig) -> "Corrector":
    from onstream_core.corrections import Corrector
    from onstream_core.library.reading import open_library

    return Corrector(bus, open_library(config), config.limits)


def correct(config: LibraryConfig, *corrections: Correction) -> None:
    with existing_bus(config) as bus:
        sender, waiter = corrector(bus, config), Waiter(bus)
        receipts: list[Receipt | None] = []
        for start in range(0, len(corrections), BATCH):
            sent = [sender.send(correction) for correction in corrections[start : start + BATCH]]
            receipts += map(waiter.receipt, sent)
    failed = []
    for correction, receipt in zip(corrections, receipts, strict=True):
        if receipt and receipt.outcome in (Outcome.UNKNOWN, Outcome.REFUSED):
            failed.append(receipt.detail)
        elif receipt:
            terminal.say(describe(correction, receipt))
    if not all(receipts):
        say_queued(waiter)
    if failed:
        raise SampleError("; ".join(map(str, failed)))


def describe(correction: Correction, receipt: Receipt) -> str:
    match correction:
        case Relabel(sample_id):
            done = f"{sample_id!r} is now labelled {receipt.label!r}."
        case Remove(sample_id):
            done = f"{sample_id!r} is removed."
        case Retire(label, None):
            done = f"{label!r} is retired."
        case _:
            done = f"{correction.label!r} is merged into {receipt.label!r}."
    return f"{done} Note that {receipt.detail}." if receipt.detail else done


def say_queued(waiter: Waiter) -> None:
    cause = "The learner is far behind" if waiter.learner_alive else "No learner is running"
    terminal.say(f"{cause}. It is on the log, and takes effect when the learner gets there.")


@click.command()
@click.argument("sample", metavar="ID")
@click.argument("label")
@with_labels
def relabel(config: LibraryConfig, sample: str, label: str) -> None:
    """Change a sample's label."""
    correct(config, Relabel(sample, label))


@click.command()
@click.argument("samples", metavar="ID...", nargs=-1, required=True)
@with_library
def remove(config: LibraryConfig, samples: tuple[str, ...]) -> None:
    """Remove samples, and erase their images."""
    correct(config, *map(Remove, samples))


@click.command()
@click.argument("label")
@click.argument("into")
@with_labels
def merge(config: LibraryConfig, label: str, into: str) -> None:
    """Merge the class LABEL into the class INTO, or rename it."""
    correct(config, Retire(label, into))


@click.command()
@click.argument("label")
@with_labels
def unmerge(config: LibraryConfig, label: str) -> None:
    """Undo the merge of the class LABEL."""
    with existing_bus(config) as bus:
        waiter = Waiter(bus)
        sent, samples = corrector(bus, config).undo_merge(label, waiter.receipt)
        receipt = waiter.receipt(sent)
    if not receipt:
        say_queued(waiter)
    elif receipt.outcome is Outcome.CORRECTED:
        terminal.say(f"{label!r} is a class again, with {samples:,} samples.")
    else:
        raise SampleError(str(receipt.detail))


@click.command()
@click.argument("label")
@with_library
def retire(config: LibraryConfig, label: str) -> None:
    """Stop predicting a class, and drop its samples."""
    correct(config, Retire(label))


COMMANDS = (relabel, remove, merge, unmerge, retire)
