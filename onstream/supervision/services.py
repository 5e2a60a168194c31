"""What each child process of `up` runs. Each imports only its own service, to save memory."""

import socket
import threading
from typing import TYPE_CHECKING

from onstream.config import UpConfig
from onstream.supervision.child import Headline, OnReport
from onstream.supervision.processes import importing
from onstream_learner.config.presets import with_preset
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.persistence import folder

if TYPE_CHECKING:
    from onstream_core.doubt.report import ModelReport
    from onstream_producer.cameras.publishing import Cameras


def learn(
    config: UpConfig, fresh: bool, chosen: str, stop: threading.Event, on_report: OnReport
) -> None:
    with importing():
        from onstream import terminal
        from onstream_learner import service

    service.learn(config, stop, on_report, terminal.say, fresh=fresh, chosen=chosen)


def serve(config: UpConfig, listener: socket.socket, stop: threading.Event, tell: OnReport) -> None:
    with importing():
        from onstream_api import service

    # The API would import torch for its first model. That takes seconds, which a new learner
    # leaves free while it starts. A frozen backbone is served without torch.
    is_new = not folder.has_checkpoint(config.storage.state_folder)
    if is_new and not LearnerSettings.pick(with_preset(config.given)).has_frozen_backbone:
        import torch  # noqa: F401

    service.serve(config, stop, listener, lambda report: tell(_headline(report)))


def join(config: UpConfig, stop: threading.Event, _: OnReport) -> None:
    from onstream_join import service

    service.join(config, stop)


def read_cameras(cameras: "Cameras", stop: threading.Event, _: OnReport) -> None:
    cameras.run(stop, outlasts_recordings=True)  # Otherwise the supervisor would start it again.


def _headline(report: "ModelReport | None") -> Headline:
    if not report or report.accuracy:
        return Headline(f"accuracy {report.accuracy}" if report else "")
    return Headline("the photos have changed: see Review" if report.shifted else "")
