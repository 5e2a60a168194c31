"""Writes that the learner has yet to reach, or that a shutdown cuts short."""

import re

import pytest
from playwright.sync_api import expect

from browser_user import System, new_photo, upload
from commands import status, wait_for

pytestmark = pytest.mark.page


@pytest.fixture
def system(tmp_path):
    with System(tmp_path, services=(), method="frozen", holdout=0) as system:
        yield system


def teach(user, label, count):
    user.open("teach")
    user.choose("Choose photos", [upload(new_photo(), f"{n}.png") for n in range(count)])
    user.submit("Their label", label, "Teach")


def test_batches_are_counted_and_undone_across_a_start_and_a_ctrl_c(user, system):
    page = user.page
    teach(user, "early", 3)
    user.sees("3 waiting for the learner.")
    expect(page.locator("#state")).to_have_text("Starting")
    expect(page.locator("#warning")).to_be_empty()
    system.start("learn")
    user.sees("3 learned.")

    teach(user, "cut short", 200)
    wait_for(lambda: page.title() and status(system.api)["samples"] >= 13)
    for command in system.running.values():
        command.ctrl_c()
    for name in [*system.running]:
        system.running.pop(name).finish()
    user.sees("still to send")
    system.start("up", f"--port={system.api.base_url.port}")
    counts = page.locator("#teach .notice span")
    expect(counts).to_have_text(re.compile(r"^\d+ learned, \d+ still to send\. $"))
    learned, left = map(int, re.findall(r"\d+", counts.inner_text()))
    assert (learned, learned + left) == (len(system.samples("cut short", limit=500)), 200)
    user.press("Undo")
    user.sees(f"{learned} undone, {left} still to send.")
    assert not system.samples("cut short")

    page.reload()
    user.open("live")
    user.choose("Choose photos", upload(new_photo()))
    expect(page.locator("#guesses bdi").first).to_have_text("early")
    history = page.context.new_page()
    history.goto(f"{system.url}/#/history")
    history.get_by_role("button", name="Undo: Taught 3 photos as “early”").click()
    user.sees("Nothing has been taught yet")
    user.sees("There is no model yet.")
    expect(page.locator("#guesses li")).to_have_count(0)
