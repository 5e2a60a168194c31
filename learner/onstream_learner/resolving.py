"""Completes a user's settings from the machine, the preset and the method."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onstream_core.config.limits import Limits
from onstream_core.config.settings import declarations
from onstream_core.errors import SampleError, SettingError, StateError
from onstream_core.networks import hub
from onstream_core.networks.hub import BUILT_IN
from onstream_core.wire.records import clean_name
from onstream_learner.config.presets import MODEL_CHOICES, PRESETS, default_preset
from onstream_learner.config.settings import METHOD_CHOICES, EvaluationSettings, LearnerSettings
from onstream_learner.hardware import choose_device, device_name, may_have_gpu
from onstream_learner.methods import METHODS, find_method
from onstream_learner.training.strategy import Strategy

if TYPE_CHECKING:
    from onstream_learner.devices import Cuda

FINE_TUNING_RATE = 2e-5  # The presets' rates would wipe out pretrained weights.
RELEARN = "teach the library to a new learner with --relearn"
HARDWARE = {"device", "cuda_graph"}
# A preset only supplies the values of other settings, and those are compared by themselves.
FREE_ON_RESUME = {"preset", "id_window", "max_features", *declarations(EvaluationSettings)}
CHOSEN_BY_BACKBONE = {"image_size", "learning_rate", "optimizer", "features"}
# A stored run goes on, and counts as the same run, with the value that it was begun with.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "frozen": {"features": "last"},
    "sdp": {"long_policy": "balanced"},
    "ucl-sdp": {
        "label_smoothing": 0,
        "confidence_every": 1,
        "teacher_share": 0.5,
        "average_over": 100,
        "updates_per_sample": 0.25,
    },
}
# Preset `fine-tuned` once trained the backbone's upper layers, with other values of these.
FORMERLY_FINE_TUNED = (
    *("features", "image_size", "trained_share", "backbone_rate", "learning_rate", "memory"),
    *("updates_per_sample", "mu", "eval_every", "knowledge_every", "id_window"),
)

log = logging.getLogger(__name__)


def resolve(given: Mapping[str, Any]) -> LearnerSettings:
    """The user's values win over the preset's, and the preset's win over the method's defaults."""
    device = choose_device(LearnerSettings.pick(given).device)
    values = {"preset": default_preset(device), **given, "device": device}
    if given.get("normal") is not None and not given.keys() & {*MODEL_CHOICES}:
        values["preset"] = "pretrained"
    preset = PRESETS[values["preset"]]
    draft = LearnerSettings.pick(preset.common | values)
    method = find_method(draft.method)
    if draft.backbone not in BUILT_IN:
        blueprint = hub.describe(draft.backbone)
        has_layers = draft.method == "frozen" and values.get("features") != "last"
        is_quick = has_layers and not draft.needs_patches
        defaults: dict[str, Any] = {
            "image_size": hub.quick_size(blueprint) if is_quick else blueprint["size"]
        }
        if not draft.trains_on_patches:
            defaults["learning_rate"] = FINE_TUNING_RATE
        values = defaults | values
        if (folder := Path(draft.backbone).expanduser()).is_dir():
            values["backbone"] = str(folder.resolve())  # so that a resume finds it from any folder
    values = preset.values(draft.method) | values | method.requires
    draft = method.Settings.pick(values)
    settings = method.Settings.pick(Strategy.defaults(draft) | method.defaults(draft) | values)
    if settings.normal is not None:
        settings = replace(settings, normal=_checked_normal(settings, Limits.pick(given)))
    method.check(settings)
    settings.teacher_rates()  # checks mu and c2
    return settings


def _checked_normal(settings: LearnerSettings, limits: Limits) -> str:
    has_layers = settings.method == "frozen" and settings.features != "last"
    if not (has_layers or settings.trains_on_patches):
        raise SettingError(
            "normal needs a frozen backbone's patch tokens: use preset pretrained or fine-tuned"
        )
    try:
        return clean_name(str(settings.normal), "normal class", limits)
    except SampleError as error:
        raise SettingError(str(error)) from None


def describe(settings: LearnerSettings, cuda: "Cuda | None" = None) -> str:
    """Returns the line that a command prints before it learns, given resolved settings."""
    device = "the CPU"
    if settings.device != "cpu":
        device = f"{settings.device} ({device_name(settings.device)})"
    line = (
        f"Learning with {settings.method} on {device}: preset {settings.preset}, "
        f"network {settings.backbone} at {settings.image_size} pixels."
    )
    if not cuda and may_have_gpu():
        from onstream_learner.devices import Cuda

        cuda = Cuda.probe()
    problem = cuda and cuda.problem
    return f"{line} A GPU is present but unusable: {problem}." if problem else line


def changes(now: Mapping[str, Any], saved: Mapping[str, Any]) -> list[str]:
    """Describes each setting that differs, and so may give a run another result."""
    saved = {"normal": None, **saved}
    return [
        f"{name}={saved[name]} (now {value})"
        for name, value in now.items()
        if name not in HARDWARE and saved.get(name, value) != value
    ]


def resume(
    given: Mapping[str, Any], saved: Mapping[str, Any], folder: Path, *, keep_saved: bool = False
) -> LearnerSettings:
    """Resolves the settings of a service that resumes from `folder`.

    A setting that shapes the weights and is not given keeps its saved value, so a state outlives
    a change of defaults. One that is given differently is refused, or with `keep_saved` ignored.
    """
    # A user's method is code, which runs only when the user names it.
    if saved["method"] not in METHODS and given.get("method") != saved["method"]:
        check_fit(resolve(given), saved, folder, RELEARN)
    trained_with = _trained_with(saved)
    if given.get("preset", saved["preset"]) == saved["preset"]:
        settings = resolve(former_defaults(saved) | trained_with | dict(given))
        as_new = resolve({name: saved[name] for name in MODEL_CHOICES} | dict(given))
    else:
        settings = as_new = resolve(given)
    if keep_saved and (misfits := _misfits(settings, saved)):
        log.warning(
            "%s was learned with %s, and keeps the saved settings until you use --relearn",
            folder,
            ", ".join(changes(misfits, saved)),
        )
        return resolve(dict(given) | trained_with)
    check_fit(settings, saved, folder, RELEARN)
    if kept := _misfits(settings, asdict(as_new)):
        log.warning("resuming with the saved %s", ", ".join(f"{k}={v}" for k, v in kept.items()))
    return settings


def resolve_relearning(
    given: Mapping[str, Any], saved: Mapping[str, Any] | None
) -> LearnerSettings:
    """Keeps the saved settings, except those that are given or that a new choice decides.

    Another preset, method or backbone decides what it would choose, and what the old one chose.
    """
    if not saved:
        return resolve(given)
    old, new = PRESETS[saved["preset"]], PRESETS[given.get("preset", saved["preset"])]
    kept, replaced = _trained_with(saved), set[str]()
    if new is old:
        kept = former_defaults(saved) | kept
        chosen = LearnerSettings.pick(kept | dict(given))
    else:
        chosen = LearnerSettings.pick(new.common | dict(given))
        replaced |= {*MODEL_CHOICES, *old.values(saved["method"]), *new.values(chosen.method)}
    if chosen.method not in METHODS and "method" not in given:
        # A user's method is code, which runs only when the user names it.
        raise SettingError(f"this was learned with {chosen.method}: name a method with --method")
    if chosen.method != saved["method"]:
        required = find_method(saved["method"]).requires if saved["method"] in METHODS else {}
        replaced |= {*METHOD_CHOICES, *required, *old.by_method.get(saved["method"], {})}
        replaced |= {*new.by_method.get(chosen.method, {})}
    if str(Path(chosen.backbone).expanduser().resolve()) != saved["backbone"] != chosen.backbone:
        replaced |= CHOSEN_BY_BACKBONE
    # The size that suits a pretrained backbone depends on which of its features are used.
    was_frozen, features_before = saved["method"] == "frozen", saved.get("features")
    is_built_in = chosen.backbone in BUILT_IN
    if not is_built_in and (
        was_frozen != (chosen.method == "frozen")
        or given.get("features", features_before) != features_before
    ):
        replaced.add("image_size")
    if given.get("normal") is not None and saved.get("normal") is None and was_frozen:
        replaced.add("features")
        if not is_built_in and saved["image_size"] < hub.describe(chosen.backbone)["size"]:
            replaced.add("image_size")
    if not chosen.has_frozen_backbone and given.keys() & {*MODEL_CHOICES}:
        replaced.add("normal")
    if given.get("preset") == "fine-tuned" and features_before != "patches":
        replaced |= {*FORMERLY_FINE_TUNED}
    return resolve({name: kept[name] for name in kept.keys() - replaced} | dict(given))


def _trained_with(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the preset, and the saved settings that shape the weights."""
    ignored = (HARDWARE | FREE_ON_RESUME) - {"preset"}
    return {name: value for name, value in saved.items() if name not in ignored}


def resume_experiment(given: Mapping[str, Any], saved: Mapping[str, Any]) -> LearnerSettings:
    """Takes no saved setting, except one that was its method's default in an earlier release."""
    return resolve(former_defaults(saved) | dict(given))


def former_defaults(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the saved settings whose values were the method's defaults in an earlier release."""
    is_newer = saved.get("confidence_every", 1) > 1  # No earlier release could have stored that.
    former = {} if is_newer else FORMER_DEFAULTS.get(saved["method"], {})
    kept = {name: value for name, value in former.items() if saved.get(name) == value}
    if saved.get("compress_memory") and saved.get("codec", "bc4") == "bc4":
        kept["codec"] = "bc4"
    if saved.get("preset") == "fine-tuned" and saved.get("features") != "patches":
        return (
            kept | {"features": "last"} | {n: saved[n] for n in FORMERLY_FINE_TUNED if n in saved}
        )
    return kept


def check_fit(settings: LearnerSettings, saved: Mapping[str, Any], folder: Path, fix: str) -> None:
    """Refuse to resume from `folder` if a setting that shapes the weights has changed."""
    if misfits := _misfits(settings, saved):
        raise StateError(
            f"{folder} was learned with {', '.join(changes(misfits, saved))}: "
            f"give the same settings, or {fix}"
        )


def _misfits(settings: LearnerSettings, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that shape the weights and differ from the saved ones."""
    ignored = HARDWARE | free_on_resume(settings)
    now, saved = asdict(settings).items(), {"normal": None, **saved}
    return {k: value for k, value in now if k not in ignored and saved.get(k, value) != value}


def free_on_resume(settings: LearnerSettings) -> set[str]:
    """Returns the names of the settings that have no effect on this learner's weights."""
    if settings.method not in METHODS:  # A user's method may read any other method's settings.
        return FREE_ON_RESUME
    read = {name for group in METHODS[settings.method].reads for name in declarations(group)}
    read.add("features")
    has_effect = {
        "updates_per_sample": settings.flops_per_sample is None,
        "codec": settings.compress_memory,
        "magnitude": settings.randaugment > 0,
        "mu": settings.teacher in ("sdp", "average"),
        "c2": settings.teacher == "sdp",
        "copy_every": "teacher" not in read or settings.teacher == "periodic",
    }
    return FREE_ON_RESUME | {
        name for name in asdict(settings) if name not in read or not has_effect.get(name, True)
    }
