"""Loads a trained model without a server, and the command `export`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onstream import terminal
from onstream.cli.options import given_path, of_one_classifier
from onstream.cli.samples import export_library
from onstream_core.bus import ServiceConfig, has_bus, open_bus
from onstream_core.bus.tail import Tail
from onstream_core.config.settings import Job, Values
from onstream_core.control import NOTHING_TAUGHT, Catalogue
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.errors import NoLibraryError, StateError
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Report
from onstream_core.wire.tally import TALLIES_AT_START, Counts, Tally

if TYPE_CHECKING:
    from onstream_core.doubt.traffic import Cameras
    from onstream_core.doubt.verdicts import Judge
    from onstream_core.snapshots.store import Snapshot

method_option = click.option(
    "--own-method", metavar="FILE.py:CLASS", help="Your own method, if `run` used one."
)


class OfflineConfig(ServiceConfig, does=(Job.USE_SNAPSHOTS,)):
    given: Values  # for `method`, which may name a user's own


class ExportConfig(OfflineConfig, LibraryConfig):
    verdicts: VerdictSettings


class JudgingConfig(ExportConfig, does=(Job.GIVE_VERDICTS,)):
    pass


def latest_snapshot(config: OfflineConfig, own_method: str | None) -> "Snapshot":
    """Loads the snapshot in service, or else the newest one, or else the last checkpoint's model.

    `onstream run` writes checkpoints and no snapshots. A checkpoint's model has version 0.
    """
    from onstream_core.snapshots.archive import DamagedError
    from onstream_core.snapshots.store import Snapshot, SnapshotStore

    storage = config.storage
    store = SnapshotStore(storage)
    if has_bus(storage):
        with open_bus(config) as bus:
            catalogue = Catalogue.read(bus)
        if catalogue.is_withdrawn:
            raise StateError(NOTHING_TAUGHT)
        if catalogue.in_service:
            return store.load(catalogue.in_service)
    for version in reversed(store.versions()):
        with suppress(DamagedError):  # The learner may still be writing it.
            if not (snapshot := store.load_version(version)).withheld:
                return snapshot
    if not storage.state_folder.exists():
        raise StateError(f"{storage.state_folder} does not exist: give --state a learner's folder")
    from onstream.learner import Learner
    from onstream_learner.evaluation.assessing import assess

    learner = Learner.load(
        storage.state_folder, device="cpu", method=own_method or config.given.get("method")
    )
    if not learner.classes:
        raise StateError(f"{storage.state_folder} has learned nothing yet")
    model, material = learner._core.model(), learner._core.material()
    return Snapshot(0, learner.samples_seen, model, assessment=assess(model, material))


def late_labels(config: LibraryConfig) -> Counts:
    """What the join and the library have counted, as far as they exist."""
    from onstream_core.library.reading import open_library, require
    from onstream_core.library.scoring import read_counts

    parts = []
    if has_bus(config.storage):
        with open_bus(config) as bus:
            tallies = Tail(bus, Tally, TALLIES_AT_START).read_new()
            parts = [*{tally.partition: tally.counts for tally in tallies}.values()]
    with suppress(NoLibraryError):
        parts.append(read_counts(require(open_library(config))))
    return Counts.total(parts)


def aliases(config: OfflineConfig) -> dict[str, str]:
    """The class of each merged label, as the learner last reported it."""
    if not has_bus(config.storage):
        return {}
    with open_bus(config) as bus:
        return (bus.latest(Report) or Report()).aliases


def judge_of(
    snapshot: "Snapshot", counts: Counts, config: ExportConfig
) -> tuple["Judge", "Cameras"]:
    """Also returns what the API last knew of the traffic. Its targets hold, unless given."""
    from onstream_core.doubt.traffic import Cameras
    from onstream_core.doubt.verdicts import Judge
    from onstream_core.library.reading import open_library
    from onstream_core.library.traffic import read_served

    served, precision = read_served(open_library(config)), config.verdicts.target_precision
    if "target_precision" not in config.given:
        precision = served.target_precision or precision
    max_miss = config.verdicts.max_miss if "max_miss" in config.given else served.max_miss
    judge = Judge(snapshot.model, snapshot.assessment, precision, counts.audits, max_miss)
    return judge, Cameras(served.summaries)


@click.command()
@click.option("--out", type=given_path, default="model.onnx", metavar="FILE", help="[model.onnx]")
@click.option(
    "--samples", type=given_path, metavar="DIR", help="Write the library here, and no model."
)
@method_option
@of_one_classifier(ExportConfig)
def export(config: ExportConfig, out: Path, samples: Path | None, own_method: str | None) -> None:
    """Write the model in --state as ONNX, or its samples as class folders."""
    if samples:
        export_library(config, samples.expanduser())
        return
    from onstream.exporting import write_onnx

    judge, _ = judge_of(latest_snapshot(config, own_method), Counts(), config)
    write_onnx(
        judge.model, out.expanduser(), config.limits.bit_depth, judge.detector, judge.threshold
    )
    terminal.say(f"Wrote {out}")
