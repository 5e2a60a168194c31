import pytest

from onstream_api.sensors.state import UNAVAILABLE, UNKNOWN, HeldState, Reading
from onstream_core.wire.feedback import Answer

STATES = {"o": "open", "c": "closed", "?": UNKNOWN, "-": UNAVAILABLE}
LETTERS = {state: letter for letter, state in STATES.items()}


def states(readings, hold=2, start="c", is_confirmed=True):
    """Each letter is a second. A state that must not be shown is a space."""
    held, shown = HeldState(STATES[start], -1, is_confirmed=is_confirmed), ""
    for now, letter in enumerate(readings):
        held.update(Reading(STATES[letter], "sure", now), hold, now)
        shown += LETTERS[held.state] if held.is_confirmed else " "
    return shown


@pytest.mark.parametrize(
    ("readings", "shown"),
    [
        ("coooo", "cccoo"),
        ("coocooc", "ccccccc"),
        ("co?o??c", "ccccccc"),
        ("c???c", "ccc??"),
        ("c---c", "ccccc"),
        ("c----c", "cccc-c"),
        ("c----ooo", "cccc---o"),
    ],
)
def test_a_state_changes_only_when_an_answer_has_held(readings, shown):
    assert states(readings) == shown


def test_an_outage_shows_soon_however_long_the_hold_and_ends_as_soon():
    assert states("c----ooooooo", hold=600) == "cccc------??"


def test_a_state_that_no_answer_supports_any_more_becomes_unknown():
    assert states("o?" * 17) == "c" * 32 + "??"


def test_a_stored_state_is_shown_only_once_the_camera_agrees():
    assert states("c", is_confirmed=False) == "c"
    assert states("oocc", is_confirmed=False) == "  cc"
    assert states("ooo", is_confirmed=False) == "  o"
    assert states("----", is_confirmed=False) == "   -"


def test_a_state_begins_with_its_first_answer():
    held = HeldState("closed", 0, is_confirmed=True)
    for now in 10, 11, 12, 13:
        held.update(Reading("open", "sure", now), 2, now)
    assert (held.state, held.since) == ("open", 10)


def test_a_new_model_s_answer_to_an_old_picture_has_already_held():
    held = HeldState("closed", 0, is_confirmed=True)
    held.update(Reading("open", "sure", time=5), hold=60, now=100)
    assert (held.state, held.since) == ("open", 100)


def test_the_verdict_does_not_wobble_either():
    held, verdicts = HeldState("open", 0, is_confirmed=True), []
    for now, verdict in enumerate(["sure", "unsure", "sure", "unsure", "unsure", "unsure"]):
        held.update(Reading("open", verdict, now), 2, now)
        verdicts.append(held.verdict)
    assert verdicts == ["sure"] * 5 + ["unsure"]


@pytest.mark.parametrize(
    ("label", "novelty", "distance", "taught", "reading"),
    [
        ("open", 0.4, 0.3, 50, ("open", "sure")),
        ("open", 0.55, 0.2, 50, ("open", "unsure")),
        ("open", 0.65, 0.2, 50, (UNKNOWN, "unknown")),
        ("open", 0.55, 0.3, 50, (UNKNOWN, "unknown")),
        ("open", 0.55, 0.2, 4, (UNKNOWN, "unknown")),
        (None, 1, 1, 0, (UNKNOWN, "unknown")),
        ("unavailable", 0.4, 0.1, 50, ('"unavailable"', "sure")),
    ],
)
def test_what_an_answer_reads_as(label, novelty, distance, taught, reading):
    fields = {"verdict": "unknown" if novelty > 0.5 else "sure", "novelty": novelty}
    answer = Answer(id="a", label=label, camera="c", taken=0, time=0, **fields)
    assert Reading.of(answer, distance, taught)[:2] == reading
