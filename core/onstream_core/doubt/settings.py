"""The settings of verdicts."""

from onstream_core.config.settings import Job, Settings, setting


class VerdictSettings(Settings):
    """Verdicts"""

    target_precision: float = setting(
        0.95,
        "The share of `sure` answers that must be right.",
        low=0.5,
        high=0.999,
        flag=Job.GIVE_VERDICTS,
    )
    max_miss: float | None = setting(
        None,
        "With a normal class: the share of defects that may pass as normal. "
        "Default: whatever 5% of false alarms gives.",
        low=0.001,
        high=0.5,
        flag=True,
    )
