"""Chooses the preset of a command that was given no preset, method or backbone."""

import logging
import statistics
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from onstream.config import RunConfig
from onstream_core import images
from onstream_core.errors import DataError
from onstream_learner.config.presets import MODEL_CHOICES, with_preset
from onstream_learner.config.service import LearnerConfig, LoopConfig
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.persistence import folder
from onstream_producer.readers.sources import NAMED_DATA, open_data
from onstream_producer.settings import StreamSettings
from onstream_producer.stream import Stream

SMALL_SIDE = 64  # pixels. Images this small are an experiment's, and train a network from scratch.
IMAGES_MEASURED = 15

Service = TypeVar("Service", bound=LearnerConfig)
Learning = TypeVar("Learning", bound=LoopConfig)


def for_service(config: Service, *, fresh: bool, relearn: bool) -> Service:
    """A state that exists has its own preset, which a resume and `--relearn` both take."""
    from onstream_learner.recovery.settings import saved_settings

    resumes = folder.has_checkpoint(config.storage.state_folder) and not relearn
    if _names_a_model(config) or (not fresh and (resumes or saved_settings(config))):
        return config
    return _for_new_state(config)


def for_experiment(
    config: RunConfig, out: Path | None, stream: Stream | None, *, fresh: bool
) -> tuple[RunConfig, Path]:
    """Returns the config and the folder of a run. One that was begun from scratch goes on so.

    Only an unfinished run of the same `stream` is looked for in the other default folder.
    """
    chosen = config if _names_a_model(config) else _for_new_state(config)
    out = out and out.expanduser()
    if chosen is not config and not fresh:
        begun = out or _default_folder(config)
        if folder.has_checkpoint(begun) and (out or not (begun / folder.RESULT).exists()):
            from onstream_learner.persistence.checkpoints import Checkpoints

            saved = Checkpoints(begun).load()
            if saved and saved.learner["settings"]["preset"] in ("cpu", "gpu"):
                stream = stream or Stream(config.stream, config.limits)
                if out or saved.position.log == stream.identity:
                    return config, begun
    return chosen, out or _default_folder(chosen)


def _default_folder(config: RunConfig) -> Path:
    settings = LearnerSettings.pick(with_preset(config.given))
    return Path("runs", f"{folder.safe_name(settings.method)}-{settings.seed}")


def _names_a_model(config: LoopConfig) -> bool:
    return any(name in config.given for name in MODEL_CHOICES)


def _for_new_state(config: Learning) -> Learning:
    stream = StreamSettings.pick(config.given)
    if stream.data and stream.watch:  # which takes a data set's name for a folder's
        stream = replace(stream, data=str(Path(stream.data).expanduser().absolute()))
    may_train = config.given.get("normal") is None
    if may_train and (stream.data in NAMED_DATA or 0 < _usual_side(stream) <= SMALL_SIDE):
        return config
    return replace(config, given=config.given | {"preset": "pretrained"})


def _usual_side(stream: StreamSettings) -> float:
    """Returns the median of some images' longer sides, or 0 if there are none to read yet."""
    sides = []
    if stream.data:
        with suppress(DataError), _no_warnings():
            data = open_data(stream)
            items = data.train[:: -(-len(data.train) // IMAGES_MEASURED)]
            sides = [max(images.dimensions(data.image(int(item)))) for item in items]
    return statistics.median([side for side in sides if side] or [0])


@contextmanager
def _no_warnings() -> Iterator[None]:
    """Whatever publishes the data reports what is wrong with it."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
