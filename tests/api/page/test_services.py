"""The page from an empty system on, with a token, while services stop and start."""

import pytest
from playwright.sync_api import expect

import support
from browser_user import System, new_photo, upload, visiting
from commands import wait_for
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic

pytestmark = pytest.mark.page

TOKEN = "Give the token, to see photos and to teach"
FIELD = "A known or new label"


@pytest.fixture
def system(tmp_path):
    with System(tmp_path, token="s3cret") as system:
        yield system


def test_a_link_with_the_token_unlocks_the_page_and_leaves_the_address_bar(user, system):
    page = user.page
    user.open("samples")
    expect(page.locator("#unlock")).to_be_visible()
    for before in f"{system.url}/#/samples", "about:blank":  # an open tab, and then a new one
        page.evaluate("sessionStorage.clear()")
        page.goto(before)
        page.goto(f"{system.url}/#token=s3cret")
        expect(page).to_have_url(f"{system.url}/")
        page.get_by_role("link", name="Samples").click()
        user.sees("There are no samples here.")
        expect(page.locator("#unlock")).to_be_hidden()


def test_from_nothing_and_through_outages(user, system):
    page, warning = user.page, user.page.locator("#warning")
    user.open("live")
    user.sees("Nothing has been taught yet")
    user.submit(TOKEN, "wrong", "Unlock")
    user.sees("That is not the token.")
    user.finds_it_accessible()
    system.stop("serve")
    expect(warning).to_contain_text("The server cannot be reached")
    user.submit(TOKEN, "s3cret", "Unlock")
    user.sees("the token was not checked")
    system.start("serve", f"--port={system.api.base_url.port}")
    expect(warning).to_have_text("")
    page.keyboard.press("Enter")
    expect(page.locator("#unlock")).to_be_hidden()

    for view, text in {
        "review": "Nothing is waiting",
        "samples": "There are no samples here.",
        "samples?show=suspect": "No label here looks wrong.",
        "classes": "There are no classes yet.",
        "models": "No model is being served",
    }.items():
        user.open(view)
        user.sees(text)
        expect(page.locator("#problem")).to_have_text("")

    with support.bus_at({"state": str(system.folder / "onstream-state")}) as bus:
        bus.publish(Topic.FRAMES, [Frame("first", new_photo("red"), "belt").record()])
    user.open("live")
    user.press("Label the 1 waiting photo", "link")
    user.submit("Another label", "red", "Label")
    wait_for(lambda: system.samples("red") == {"first"})
    user.open("live")
    expect(page.locator("#accuracy + dd")).to_have_text("Needs two classes")

    user.choose("Choose photos", upload(new_photo("blue")))
    user.submit(FIELD, "blue", "Teach")
    user.sees("Learned as “blue”.")
    system.stop("learn")
    expect(warning).to_contain_text("The learner is down. The last model still answers.")
    user.choose("Choose photos", upload(new_photo("blue")))
    user.submit(FIELD, "blue", "Teach")
    user.sees("Saved. The learner has not reached it yet.")


def test_a_photo_is_learned_again_after_a_fresh_start(browser, tmp_path):
    with System(tmp_path) as system, visiting(browser, system) as user:
        user.open("live")
        user.choose("Choose photos", upload(new_photo()))
        user.submit(FIELD, "first", "Teach")
        user.sees("Learned as “first”.")
        for name in [*system.running]:
            system.stop(name)
        system.start("up", "--fresh", f"--port={system.api.base_url.port}")
        user.sees("Nothing has been taught yet")
        expect(user.page.locator("#warning")).to_have_text("")
        user.submit(FIELD, "second", "Teach")
        user.sees("Learned as “second”.")


def test_a_shift_is_shown_with_the_labels_that_it_takes(browser, tmp_path):
    with System(tmp_path, method="frozen") as system, visiting(browser, system) as user:
        system.teach_enough_for_an_accuracy()
        user.open("live")
        expect(user.page.locator("#accuracy")).to_have_text("100.0%")
        for seed in range(30):
            grey = support.encode(support.pixels("red", seed)[..., 1])
            system.api.post("/predict", content=grey).raise_for_status()
        user.sees("Recent photos are unlike those that were taught")
        expect(user.page.locator("#accuracy")).to_have_text("\N{EN DASH}")
        user.finds_it_accessible()
        user.press("Label about 30 photos", "link")
        user.sees("Drawn at random")
