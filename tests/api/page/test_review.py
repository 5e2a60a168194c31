from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

import support
from browser_user import MARKUP, System, User, new_label, new_photo, numbers, visiting
from commands import status, wait_for
from onstream_api.review.pool import AUDIT_ONE_IN
from onstream_core.wire.records import id_key

pytestmark = pytest.mark.page

IS_ON_TOP = """(node) => {
    const { x, y, width, height } = node.getBoundingClientRect();
    return node.contains(document.elementFromPoint(x + width / 2, y + height - 2));
}"""


def ask_about(system, *photos):
    """Returns their ids once they are in the queue. None is an audit, which is never grouped."""
    names = (name for n in numbers if id_key(name := f"belt/{n} #") % AUDIT_ONE_IN)
    ids = [next(names) for _ in photos]
    for name, photo in zip(ids, photos, strict=True):
        system.api.post("/predict", params={"id": name}, content=photo).raise_for_status()
    wait_for(lambda: status(system.api)["review_waiting"] == len(ids))
    return set(ids)


def near_copies(colour, count):
    burst = np.stack([support.pixels(colour, next(numbers))] * count)
    burst[:, 0, 0, 0] += np.arange(count, dtype=np.uint8)
    return map(support.encode, burst)


def shortcut(user, key, button):
    if user.by_keyboard:
        user.page.keyboard.press(key)
    else:
        user.page.get_by_role("button", name=button).first.click()


def test_a_group_is_labelled_at_once_undone_skipped_and_labelled_again(anyone, system):
    ids, label = ask_about(system, *near_copies("blue", 3)), new_label(MARKUP)
    anyone.open("review")
    anyone.sees("And its 2 near-copies")
    expect(anyone.page.locator("#copies img")).to_have_count(2)
    anyone.finds_it_accessible()

    shortcut(anyone, "1", "blue")
    anyone.sees("Nothing is waiting")
    wait_for(lambda: ids <= system.samples("blue"))
    shortcut(anyone, "u", "Undo")
    anyone.sees("Undone.")
    wait_for(lambda: not ids & system.samples("blue"))
    shortcut(anyone, "s", "Skip")
    anyone.sees("Skipped 3 photos.")
    shortcut(anyone, "u", "Undo")
    anyone.sees("Undone.")
    anyone.submit("Another label", label, "Label")
    wait_for(lambda: system.samples(label) == ids)
    anyone.sees("3 labelled, 0 waiting")
    anyone.keeps_the_focus()
    system.api.post("/classes/retire?wait=true", json={"label": label}).raise_for_status()


def test_the_next_photos_need_no_server_and_a_lost_label_comes_back(user, system):
    ids = ask_about(system, *map(new_photo, ["red", "green", "blue"]))
    user.open("review")
    photo, shown, held = user.page.locator("#photo"), [], user.hold("**/feedback?*")
    expect(photo.locator("img")).to_be_visible()
    user.page.route("**/review?*", lambda route: route.abort())
    for _ in ids:
        shown.append(photo.get_attribute("data-id"))
        user.page.keyboard.press("1")
    assert set(shown) == ids
    user.sees("0 labelled")
    held()[0].abort()
    user.sees("No reply came from the server")
    expect(photo).to_have_attribute("data-id", shown[0])
    user.page.keyboard.press("1")
    wait_for(lambda: user.page.title() and not status(system.api)["review_waiting"])


def test_a_double_click_labels_one_photo_and_copies_can_be_left_out(user, system):
    ask_about(system, *near_copies("green", 2))
    user.open("review")
    user.page.get_by_label("And its 1 near-copy").uncheck()
    user.page.get_by_role("button", name="green").dblclick()
    user.sees("1 labelled, 1 waiting")
    user.submit("Another label", "Gren", "Label")
    user.press("Use “green”")
    user.sees("2 labelled, 0 waiting")


def test_a_label_or_an_undo_that_is_cut_off_is_not_misreported(user, system):
    ids = ask_about(system, new_photo("red"))
    user.open("review")
    user.lose_reply("**/feedback?*")
    user.page.get_by_role("button", name="red").first.click()
    user.sees("Labelled 1 photo as “red”.")
    user.sees("1 labelled, 0 waiting")
    user.page.route("**/undo?*", lambda route: route.abort(), times=1)
    user.press("Undo")
    user.sees("No reply came from the server")
    user.sees("1 labelled, 0 waiting")
    expect(user.page.locator("#desk")).to_be_hidden()
    user.press("Undo")
    user.sees("0 labelled, 1 waiting")
    assert not ids & system.samples("red", limit=500)
    user.press("Skip")
    user.sees("Skipped 1 photo.")


def test_a_photo_that_is_already_taught_is_not_taught_twice(user, system):
    photos = [new_photo("red"), new_photo("blue")]
    system.teach("red", photos[0]), system.teach("blue", photos[1])
    before = status(system.api)["samples"]
    for photo, taught_as in zip(photos, ["red", "blue"], strict=True):
        (name,) = ask_about(system, photo)
        user.open("review")
        expect(user.page.locator("#photo")).to_have_attribute("data-id", name)
        user.submit("Another label", "red", "Label")
        user.sees(f"already taught as '{taught_as}'")
        user.sees("0 labelled")
        system.api.delete(f"/review/{quote(name)}")
    assert status(system.api)["samples"] == before


def test_the_second_of_two_people_is_told_and_cannot_undo_the_first(user, system):
    (name,) = ask_about(system, new_photo("green"))
    user.open("review")
    expect(user.page.locator("#photo")).to_have_attribute("data-id", name)
    system.write("POST", "/feedback", id=name, label="green", reviewer="someone else")
    user.submit("Another label", "blue", "Label")
    expect(user.page.locator("#progress .bad")).to_contain_text("'green'")
    expect(user.page.get_by_role("button", name="Undo")).to_be_disabled()
    user.sees("0 labelled")
    assert name in system.samples("green")


@pytest.mark.parametrize("how", ["close", "leave"])
def test_a_duplicated_tab_gets_the_photos_once_the_first_lets_go(user, system, how):
    (name,) = ask_about(system, new_photo("green"))
    user.open("review")
    expect(user.page.locator("#photo")).to_have_attribute("data-id", name)
    with user.page.expect_popup() as popup:  # It gets a copy of the first tab's storage.
        user.page.evaluate("void open(location.href)")
    second = User(popup.value, system.url)
    second.sees("Others are reviewing the 1 waiting photo")
    user.page.close() if how == "close" else user.open("live")
    second.press("Skip")
    second.sees("Skipped 1 photo.")


def test_the_label_field_is_in_sight_on_a_phone_below_the_most_guesses(browser, tmp_path):
    """It has services of its own, since a banner that other tests leave would take that room."""
    phone = {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True}
    with System(tmp_path, method="frozen", holdout=0) as system:
        for label in "abcde":
            system.teach(label, new_photo())
        system.wait_for_model()
        ask_about(system, new_photo())
        with visiting(browser, system, **phone) as user:
            user.open("review")
            expect(user.page.locator("#choices button")).to_have_count(5)
            field = user.page.get_by_label("Another label")
            for control in field, user.page.get_by_role("button", name="Skip"):
                expect(control).to_be_in_viewport(ratio=1)
                assert control.evaluate(IS_ON_TOP)
            user.press("Skip")
            user.sees("Skipped 1 photo.")
