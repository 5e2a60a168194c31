"""The papers' algorithms, one to a module. Importing this package does not import torch.

To add a method, write its module, declare any settings in `settings.py`, and list it in `METHODS`.
"""

from difflib import get_close_matches
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from onstream_core.config.settings import Settings
from onstream_core.errors import SettingError
from onstream_learner.config.training import GeneralSettings, TrainingSettings
from onstream_learner.methods.settings import (
    CLIBSettings,
    DERSettings,
    FrozenSettings,
    GDumbSettings,
    ICaRLSettings,
    MIRSettings,
    SCRSettings,
    SDPSettings,
)

if TYPE_CHECKING:
    from onstream_learner.config.settings import LearnerSettings
    from onstream_learner.training.batch import Batch as Batch
    from onstream_learner.training.method import Method as Method
    from onstream_learner.training.strategy import Strategy


class BuiltIn(NamedTuple):
    location: str  # MODULE:CLASS, within this package
    reads: list[type[Settings]]  # A resume ignores changes to the other groups.


METHODS = {
    "ucl-sdp": BuiltIn("ucl_sdp:UCLSDP", [TrainingSettings, SDPSettings, ICaRLSettings]),
    "sdp": BuiltIn("sdp:SDP", [TrainingSettings, SDPSettings, ICaRLSettings]),
    "er": BuiltIn("er:ER", [TrainingSettings]),
    "finetune": BuiltIn("finetune:Finetune", [TrainingSettings]),
    "der++": BuiltIn("der:DERPlusPlus", [TrainingSettings, DERSettings]),
    "mir": BuiltIn("mir:MIR", [TrainingSettings, MIRSettings]),
    "gdumb": BuiltIn("gdumb:GDumb", [TrainingSettings, GDumbSettings]),
    "clib": BuiltIn("clib:CLIB", [TrainingSettings, CLIBSettings]),
    "icarl": BuiltIn("icarl:ICaRL", [TrainingSettings, ICaRLSettings]),
    "scr": BuiltIn("scr:SCR", [TrainingSettings, SCRSettings]),
    "frozen": BuiltIn("frozen:Frozen", [GeneralSettings, FrozenSettings]),
}


def find_method(name: str) -> "type[Strategy]":
    """Import a built-in method or a user's. This can run a file, so `name` must be trusted."""
    if ":" in name:
        from onstream_learner import plugins

        return plugins.load(name)
    if name not in METHODS:
        (nearest,) = get_close_matches(name.lower(), METHODS, n=1, cutoff=0)
        raise SettingError(
            f"unknown method {name!r}: did you mean {nearest!r}? Give your own as FILE.py:CLASS"
        )
    method: type[Strategy] = resolve_name(f"{__name__}.{METHODS[name].location}")
    return method


def build_method(settings: "LearnerSettings") -> "Strategy":
    method = find_method(settings.method)
    if not settings.trains_on_patches:
        return method(settings)
    from onstream_learner.methods.patch_tuning import PatchTuning

    return PatchTuning(settings, method)


def __getattr__(name: str) -> object:
    if name not in ("Batch", "Method"):
        raise AttributeError(name)
    return resolve_name(f"onstream_learner.training.method:{name}")
