"""The join's settings. Importing them does not import Faust."""

from onstream_core.bus import ServiceConfig
from onstream_core.config.settings import Job, Settings, setting


class JoinSettings(Settings):
    """Late labels"""

    join_window_hours: float = setting(
        72.0, "How long a prediction and its label wait for each other.", low=0.0001, flag=True
    )
    max_pending: int = setting(200_000, "Ids that wait, in each partition.", low=1)


class JoinConfig(ServiceConfig, does=(Job.CHECK_LABELS,)):
    join: JoinSettings
