"""Routes that report the system's state: status, history and health probes."""

from contextlib import suppress

from fastapi import APIRouter
from msgspec.structs import asdict

from onstream_api.context import Context
from onstream_api.routes.schemas import ClassInfo, MergedLabel, Probe, Served, Status, Stretch
from onstream_core.doubt.accuracy import held_out_accuracy
from onstream_core.doubt.report import served_accuracy
from onstream_core.doubt.spelling import names_like
from onstream_core.errors import LibraryError
from onstream_core.library.reading import require
from onstream_core.wire.messages import Span
from onstream_core.wire.records import clean_name


def create_router(context: Context) -> APIRouter:
    router, monitor = APIRouter(tags=["status"]), context.monitor

    @router.get("/status")
    def status() -> Status:
        """The learner's progress, and whether the learner and the bus are alive."""
        lag, report, snapshot = monitor.lag, monitor.report, context.models.snapshot
        pinned, version, samples = monitor.catalogue.pinned, None, None
        with suppress(LibraryError):
            library = require(context.library)
            version, samples = library.version(), sum(library.counts().values())
        found = context.report(snapshot) if snapshot else None
        return Status(
            samples_seen=report.samples_seen,
            samples=samples,
            library_version=version,
            pinned=pinned.version if pinned else None,
            classes=[c.name for c in report.classes],
            model_version=snapshot.version if snapshot else None,
            accuracy=report.accuracy,
            held_out=held_out_accuracy(report),
            estimate=found.accuracy if found else None,
            shifted=bool(found and found.shifted),
            labels_needed=found.labels_needed if found else None,
            can_find_unknown=found.can_find_unknown if found else None,
            samples_needed=report.samples_needed,
            review_waiting=len(context.review),
            lag=lag,
            learner_alive=monitor.learner_alive,
            learner_starting=monitor.learner_starting,
            bus_alive=monitor.health.alive,
        )

    @router.get("/classes")
    def classes() -> list[ClassInfo]:
        """The classes learned so far, in the order that they appeared."""
        return [ClassInfo.model_validate(c, from_attributes=True) for c in monitor.report.classes]

    @router.get("/classes/merged")
    def merged() -> list[MergedLabel]:
        """The labels that have been renamed, or merged into another class."""
        aliases = monitor.report.aliases
        with suppress(LibraryError):  # The library is ahead of the learner.
            aliases = require(context.library).names().aliases()
        return [MergedLabel(label=old, into=new) for old, new in aliases.items()]

    @router.get("/classes/similar")
    def similar(label: str) -> list[str]:
        """The classes that a new label may be a typo of. Empty if the label is known."""
        label, report = clean_name(label, "label", context.limits), monitor.report
        names = [entry.name for entry in report.classes]
        return [] if label in (*names, *report.other_labels) else names_like(label, names)

    @router.get("/history")
    def history() -> list[Stretch]:
        """Arrivals and scores over the recent stream, oldest first."""
        report = monitor.report

        def with_class_names(span: Span) -> Stretch:
            arrivals = {report.classes[n].name: count for n, count in span.arrivals.items()}
            return Stretch.model_validate(asdict(span) | {"arrivals": arrivals})

        return list(map(with_class_names, report.trend))

    @router.get("/feedback")
    def served() -> Served:
        """The accuracy of served predictions, as measured by their late labels."""
        counts = context.late_labels.counts()
        return Served(
            accuracy=counts.accuracy,
            estimate=served_accuracy(counts),
            reviewed=counts.reviewed,
            median_delay_seconds=counts.median_delay,
            join_alive=monitor.join_alive,
            **counts.revised_outcomes,
        )

    @router.get("/healthz")
    async def healthz() -> Probe:
        """Succeeds while the process is alive."""
        return Probe()

    @router.get("/readyz")
    async def readyz() -> Probe:
        """Succeeds once a model is loaded."""
        context.require_snapshot()
        return Probe()

    return router
