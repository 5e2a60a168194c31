"""The configs of the learner's loop, and of the learner as a service on a bus."""

from typing import Annotated

from onstream_core.config.base import Config
from onstream_core.config.limits import Limits
from onstream_core.config.settings import Job, Values
from onstream_core.library.settings import LibraryConfig
from onstream_learner.config.settings import LearnerSettings, LoopSettings


class LoopConfig(Config, does=(Job.CHECK_LABELS,)):
    given: Annotated[Values, LearnerSettings]  # which `resolving.resolve` completes
    loop: LoopSettings
    limits: Limits


class LearnerConfig(LoopConfig, LibraryConfig, does=(Job.LEARN_FROM_BUS, Job.USE_SNAPSHOTS)):
    pass
