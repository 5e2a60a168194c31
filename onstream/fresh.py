"""`--fresh` and `--relearn`: each moves the old state into a subfolder."""

from dataclasses import replace
from pathlib import Path

from onstream import classifiers, defaults, terminal
from onstream.defaults import Service
from onstream_core.config.settings import declarations
from onstream_core.config.storage import CLASSIFIERS
from onstream_core.errors import StateError
from onstream_core.installed import has_torch
from onstream_core.library import settings as library
from onstream_learner.config.service import LearnerConfig, LoopConfig
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.persistence import folder

MOST_LIBRARIES_SET_ASIDE = 10


def start_experiment_anew(config: LoopConfig, out: Path) -> None:
    _check_settings(config)
    _say_moved("state", folder.set_aside(out))


def start_service_anew(config: LearnerConfig, *also: str) -> None:
    """Set aside every classifier, and the state folder's entries that `also` names."""
    from onstream_core.library.database import Database

    _check_settings(config)
    state = config.storage.state_folder
    for home in state, config.library.folder(state):
        if len(old := folder.with_libraries(home)) >= MOST_LIBRARIES_SET_ASIDE:
            raise StateError(
                f"{len(old)} libraries have been set aside, and onstream never deletes one: "
                f"first delete or move those that you do not need, such as {old[0]}"
            )
    with folder.claim(state):
        for own in map(config.of_classifier, ("", *classifiers.clear_layout(config))):
            if schema := Database(own.library, own.storage).rename_schema():
                terminal.say(f"The old library's tables are now in the schema {schema}")
        what = "state, with its library," if (state / library.FOLDER).exists() else "state"
        names = *folder.LEARNED, library.FOLDER, CLASSIFIERS, *also
        _say_moved(what, folder.move_aside(state, names))
        home = config.library.folder(state)
        _say_moved("library", folder.move_aside(home, (*library.ENTRIES, CLASSIFIERS)))


def prepare_learning(config: Service, chosen: str, *, fresh: bool, relearn: bool) -> Service:
    """Chooses a new state's preset, and starts relearning the classifier of the id `chosen`."""
    if relearn:
        own = config.of_classifier(chosen)
        start_relearning(defaults.for_service(own, fresh=False, relearn=True))
    if relearn and chosen:  # The learning settings were meant for that one.
        learning = declarations(LearnerSettings)
        config = replace(config, given={k: v for k, v in config.given.items() if k not in learning})
    return defaults.for_service(config, fresh=fresh, relearn=False)


def start_relearning(config: LearnerConfig) -> None:
    from onstream_learner import service

    _say_moved("learner", service.relearn(config))
    terminal.say("Relearning the library. If this is stopped, leave out --relearn to resume.")


def _check_settings(config: LoopConfig) -> None:
    """A mistake in the settings should leave the old state where it is."""
    from onstream_learner.methods import build_method
    from onstream_learner.resolving import resolve

    settings = resolve(config.given)
    if not has_torch():  # Only building it shows whether its backbone needs torch.
        build_method(settings)


def _say_moved(what: str, aside: Path | None) -> None:
    if aside:
        terminal.say(f"The old {what} is now in {aside}")
