"""A config is the groups of settings that one service or command takes, as typed fields."""

import typing
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

from onstream_core.config.settings import Declaration, Job, Settings, Values


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True, kw_only=True, repr=False)
class Config:
    """Each subclass is a frozen dataclass, whose fields are subclasses of `Settings`.

    A field of type `Values` receives the settings as the user gave them, for a group that presets
    complete later. `Annotated[Values, Group]` names that group.

    A subclass does the jobs of its bases, and those that it names with `does`.
    """

    jobs: ClassVar[frozenset[Job]] = frozenset()

    def __init_subclass__(cls, does: tuple[Job, ...] = ()) -> None:
        cls.jobs = frozenset(does).union(*(b.jobs for b in cls.__bases__ if issubclass(b, Config)))
        dataclass(frozen=True, kw_only=True, repr=False)(cls)  # The values may hold secrets.

    @classmethod
    def of(cls, values: Values) -> Self:
        """Checks every group's settings, and ignores those that belong to other services."""
        picked = {group: group.pick(values) for group in cls.groups()}
        return cls(**{name: picked.get(kind, values) for name, kind in cls._types().items()})

    @classmethod
    def has_flag(cls, setting: Declaration) -> bool:
        return setting.flag is True or setting.flag in cls.jobs

    @classmethod
    def groups(cls) -> list[type[Settings]]:
        kinds = (
            kind.__metadata__[0] if typing.get_origin(kind) is Annotated else kind
            for kind in cls._types().values()
        )
        return [kind for kind in kinds if kind != Values]

    @classmethod
    def _types(cls) -> dict[str, Any]:
        hints = typing.get_type_hints(cls, include_extras=True)
        return {field.name: hints[field.name] for field in fields(cls)}
