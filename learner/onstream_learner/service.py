"""The learner as a service on a bus."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from onstream_core.background import BackgroundJob
from onstream_core.bus import open_bus
from onstream_core.classifiers import Crew, following_layout
from onstream_core.config.settings import Values
from onstream_core.errors import BusDownError
from onstream_core.images.budget import return_large_blocks_when_freed
from onstream_core.library.following import Follower
from onstream_core.library.reading import open_library, require
from onstream_core.networks.model import BUILDING
from onstream_core.outages import StoppedError, retry_until_bus_returns
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Report
from onstream_learner.config.presets import MODEL_CHOICES
from onstream_learner.config.service import LearnerConfig
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.library.keeper import LibraryKeeper
from onstream_learner.library.relearning import RelearningReader
from onstream_learner.normal_class import NormalClasses
from onstream_learner.persistence import folder
from onstream_learner.publishing import results
from onstream_learner.publishing.lease import Lease
from onstream_learner.publishing.publisher import Publisher
from onstream_learner.recovery.deleting import Sweeper
from onstream_learner.recovery.files import set_aside_damaged
from onstream_learner.recovery.settings import saved_settings
from onstream_learner.recovery.starting import Start
from onstream_learner.resolving import FREE_ON_RESUME, HARDWARE, describe, resolve_relearning
from onstream_learner.runtime import restoring
from onstream_learner.runtime.loop import Loop
from onstream_learner.runtime.reader import SamplesLog

SHARED_SETTINGS = (HARDWARE | FREE_ON_RESUME) - {"preset"}


def learn(
    config: LearnerConfig,
    stop: threading.Event,
    on_report: Callable[[Report], None] = lambda report: None,
    say: Callable[[str], None] = lambda line: None,
    *,
    until_end: bool = False,
    fresh: bool = False,
    chosen: str = "",
) -> dict[str, Any] | None:
    """Learn until `stop`. With `until_end`, return the result if the stream's end is reached.

    Once the settings and the saved state are accepted, `say` receives a line that describes the
    learner, and `on_report` a first report. Reports say `running` once this learner has the lease.
    With `fresh`, a learner that has no checkpoint recovers nothing from the library.

    All that is about `default`. The other classifiers learn beside it, except with `until_end`.
    `skip_record` and `normal` are for the classifier of the id `chosen`.
    """
    normals, crew = NormalClasses(config, chosen, relearn), None
    with ExitStack() as others:

        def on_start(settings: LearnerSettings) -> None:
            nonlocal crew
            say(describe(settings))
            if not (until_end or crew):
                crew = Crew("learner", partial(_learn_another, config, settings, chosen, normals))
                listeners = Sweeper(config, crew), normals.follow
                others.enter_context(following_layout(config, crew, *listeners))

        while True:
            own, until = normals.settle(_skipping(config, not chosen), "", stop)
            result = _learn(own, until, on_report, on_start, until_end=until_end, fresh=fresh)
            if until_end or stop.is_set():
                return result
            fresh = False


def _learn_another(
    shared: LearnerConfig,
    default: LearnerSettings,
    chosen: str,
    normals: NormalClasses,
    its_id: str,
    stop: threading.Event,
) -> None:
    config = _skipping(shared.of_classifier(its_id), its_id == chosen)
    while not stop.is_set():
        has_normal = bool(normals.wanted(its_id).get("normal"))
        own = replace(config, given=_given_to_another(config, default, has_normal=has_normal))
        _learn(
            *normals.settle(own, its_id, stop), lambda _: None, lambda _: None, leads_ranks=False
        )


def _given_to_another(
    config: LearnerConfig, default: LearnerSettings, *, has_normal: bool
) -> Values:
    """A new one learns as `default` does, unless that trains a network that nobody has chosen."""
    with BUILDING:  # This reads a checkpoint, which is large.
        set_aside_damaged(config)
        saved = saved_settings(config)
    if saved:  # The settings that shape its weights are its own.
        given = {name: value for name, value in config.given.items() if name in SHARED_SETTINGS}
        return given | ({"method": saved["method"]} if saved["method"] == default.method else {})
    if not (default.has_frozen_backbone or config.given.keys() & {*MODEL_CHOICES}):
        return config.given | {"preset": "pretrained"}
    given = asdict(default)
    if has_normal != bool(default.normal) and "image_size" not in config.given:
        del given["image_size"]
    return given


def _skipping(config: LearnerConfig, is_meant: bool) -> LearnerConfig:
    return config if is_meant else replace(config, loop=replace(config.loop, skip_record=None))


def _learn(
    config: LearnerConfig,
    stop: threading.Event,
    on_report: Callable[[Report], None],
    on_start: Callable[[LearnerSettings], None],
    *,
    until_end: bool = False,
    fresh: bool = False,
    leads_ranks: bool = True,
) -> dict[str, Any] | None:
    state, store = config.storage.state_folder, SnapshotStore(config.storage)
    library = open_library(config)
    with open_bus(config) as bus, folder.claim(state), ExitStack() as threads:
        decide = partial(Start(config, bus).decide, fresh=fresh)
        try:
            loaded = decide()
        except BusDownError:
            on_report(Report())  # so that `up` shows the API, which explains the outage
            try:
                loaded = retry_until_bus_returns(decide, stop, "learner")
            except StoppedError:
                return None
        loop = Loop(
            SamplesLog(bus),
            state,
            config,
            new_reader=partial(RelearningReader, library, state),
            loaded=loaded,
            leads_ranks=leads_ranks,
        )
        del decide, loaded  # The checkpoint may be large.
        if loop.learner.settings.method == "frozen":
            return_large_blocks_when_freed()
        on_start(loop.learner.settings)
        on_report(results.report(loop, running=False))
        keeper = None
        if library:  # On Kafka, two readers of one client would throw away what the other fetched.
            follower = Follower(threads.enter_context(open_bus(config)), config.loop.skipped)
            keeper = threads.enter_context(LibraryKeeper(library, follower, config.limits))
        job = threads.enter_context(BackgroundJob(threaded=True))
        publisher = Publisher(bus, store, keeper, Lease(bus, state), on_report, job)
        finished = loop.run(publisher, stop, until_end=until_end)
        result = results.write_result(loop, {}) if finished else None
        with suppress(BusDownError):  # The state is saved, and the next start publishes it.
            publisher.sign_off(loop)
        return result


def restore(config: LearnerConfig, date: str, offset: int | None) -> None:
    with open_bus(config) as bus, folder.claim(config.storage.state_folder):
        restoring.restore(SamplesLog(bus), config, date, offset)


def relearn(config: LearnerConfig) -> Path | None:
    """Replace the learner with a new one that starts from the library. Returns where the old is."""
    require(open_library(config))
    with open_bus(config) as bus, folder.claim(config.storage.state_folder):
        settings = resolve_relearning(config.given, saved_settings(config))
        (start := Start(config, bus)).check_library()
        return start.relearn(settings, folder.LEARNED)
