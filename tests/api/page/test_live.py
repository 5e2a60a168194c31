"""The Live view's panel for asking and teaching."""

import re

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

import support
from browser_user import MARKUP, new_label, new_photo, upload, visiting
from commands import status, wait_for
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic

pytestmark = pytest.mark.page

FIELD = "A known or new label"
PASTE = """(bytes) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([new Uint8Array(bytes)], "image.png", { type: "image/png" }));
    document.body.dispatchEvent(new ClipboardEvent("paste", { bubbles: true, clipboardData }));
}"""


def best_guess(user):
    return user.page.locator("#guesses bdi").first


def test_a_photo_is_answered_taught_and_taken_back(anyone, system):
    label = new_label(MARKUP)
    anyone.open("live")
    anyone.submit(FIELD, label, "Teach")
    anyone.sees("Choose a photo first.")
    anyone.choose("Choose photos", upload(new_photo()))
    expect(anyone.page.locator("#answer .tag")).to_have_text(re.compile("sure|unknown"))
    anyone.submit(FIELD, label, "Teach")
    anyone.sees(f"Learned as “{label}”.")
    assert len(system.samples(label)) == 1
    expect(anyone.page.locator("#guesses bdi")).to_contain_text([label])
    anyone.finds_it_accessible()
    anyone.press("Undo")
    anyone.sees("Undone.")
    assert not system.samples(label)


def test_a_pasted_or_dropped_photo_replaces_the_last_answer_at_once(user, tmp_path):
    user.open("live")
    user.page.evaluate(PASTE, list(new_photo("blue")))
    expect(best_guess(user)).to_have_text("blue")
    held = user.hold("**/predict?*")
    (tmp_path / "a.png").write_bytes(new_photo("green"))
    user.drop(tmp_path / "a.png")
    user.sees("Asking…")
    assert user.page.locator("#guesses li").count() == 0
    held()[0].continue_()
    expect(best_guess(user)).to_have_text("green")
    user.page.evaluate(PASTE, list(b"junk"))
    expect(user.page.locator("#answer")).to_contain_text("Not an image")
    expect(user.page.locator("#guesses li")).to_have_count(0)


@pytest.mark.parametrize("format", ["HEIF", "TIFF"])
def test_a_format_that_the_browser_lacks_has_a_preview(user, tmp_path, format):
    image, file = Image.new("RGB", (64, 48), "blue"), tmp_path / "photo"
    pillow_heif.from_pillow(image).save(file) if format == "HEIF" else image.save(file, format)
    user.open("live")
    user.choose("Choose photos", file)
    expect(user.page.locator("#picture img")).to_have_js_property("naturalWidth", 64)


def test_a_sample_of_the_stream_is_relabelled_and_not_taught_again(user, system):
    wrong, right = new_label(), new_label()
    sample = system.teach(wrong)
    user.open("live")
    user.by_keyboard = True
    user.press(f"Ask about this sample of {wrong}")
    user.submit(FIELD, right, "Relabel")
    user.sees(f"Relabelled 1 sample as “{right}”.")
    assert (system.samples(wrong), system.samples(right)) == (set(), {sample})
    user.press("Undo")
    user.sees("Undone.")
    user.sees(f"Its label is “{wrong}”.")
    assert system.samples(wrong) == {sample}


def test_a_slow_outcome_is_not_shown_under_the_next_photo(user, system):
    label, held = new_label(), user.hold("**/learn?*")
    user.open("live")
    user.choose("Choose photos", upload(new_photo()))
    user.submit(FIELD, label, "Teach")
    (route,) = held()
    user.choose("Choose photos", upload(new_photo("green")))
    expect(best_guess(user)).to_have_text("green")
    route.continue_()
    user.sees(f"The photo before: Learned as “{label}”.")
    expect(user.page.locator("#ask .notice")).to_be_empty()


def test_a_lost_reply_is_learned_later_and_the_count_of_samples_falls(user, system):
    label, count = new_label(), user.page.locator("#samples_seen")
    before = status(system.api)["samples"]
    user.open("live")
    user.choose("Choose photos", upload(new_photo()))
    user.lose_reply("**/learn?*")
    user.submit(FIELD, label, "Teach")
    expect(user.page.locator("#ask .notice span")).to_have_text(f"Learned as “{label}”.")
    expect(count).to_have_text(str(before + 1))
    system.write("DELETE", f"/samples/{system.samples(label).pop()}")
    expect(count).to_have_text(str(before))


def test_long_names_do_not_crush_a_chart_on_a_phone(browser, system):
    label = new_label("_".join(["a_very_long_name"] * 6))
    for _ in range(3):
        system.teach(label)
    with visiting(browser, system, viewport={"width": 360, "height": 720}) as user:
        user.open("live")
        expect(user.page.locator("#arrivals-chart figcaption")).to_contain_text(label)
        assert user.page.locator("#arrivals-chart svg").bounding_box()["height"] >= 200
        user.open("classes")
        user.sees(label)
        user.finds_it_accessible()


def test_a_double_click_and_a_slow_reply_report_the_photo_as_learned(user, system):
    label, sent = new_label(), []
    user.page.clock.install()
    user.page.route("**/learn?*", lambda route: sent.append(route))
    user.open("live")
    user.choose("Choose photos", upload(new_photo()))
    user.type(FIELD, label)
    user.page.get_by_role("button", name="Teach").dblclick()
    user.sees("Teaching…")
    user.page.keyboard.press("Enter")
    user.page.clock.fast_forward(60_000)
    wait_for(lambda: user.page.title() and sent)[0].continue_()
    user.sees(f"Learned as “{label}”.")
    assert len(sent) == 1
    user.page.unroute("**/learn?*")
    user.page.keyboard.press("Enter")
    user.sees("Already taught, so nothing changed.")
    expect(user.page.locator("#ask .bad")).to_have_count(0)


@pytest.mark.parametrize("was_removed", [False, True])
def test_a_photo_that_was_taught_otherwise_can_be_overruled(user, system, was_removed):
    old, new, photo = new_label(), new_label(), new_photo()
    sample = system.teach(old, photo)
    if was_removed:
        system.api.delete(f"/samples/{sample}?wait=true").raise_for_status()
    user.open("live")
    user.choose("Choose photos", upload(photo))
    user.submit(FIELD, new, "Teach")
    user.sees("has been removed" if was_removed else f"already taught as '{old}'")
    user.press(f"Teach it as “{new}”")
    user.sees(f"ed as “{new}”.")
    assert system.samples(new) == {sample}


def test_suggestions_follow_a_renaming(user, system):
    old, new = new_label("before"), new_label("after")
    system.teach(old)
    user.open("live")
    user.type(FIELD, "BEFORE")
    expect(user.page.get_by_role("option")).to_have_text([old])
    system.api.post("/classes/merge?wait=true", json={"label": old, "into": new})
    expect(user.page.locator("#memory th")).to_contain_text([new])
    wait_for(lambda: user.type(FIELD, "after") or user.page.get_by_role("option").count())
    user.page.get_by_role("option").click()
    expect(user.page.get_by_label(FIELD)).to_have_value(new)
    user.type(FIELD, "before")
    expect(user.page.get_by_role("option")).to_have_count(0)


def test_the_device_s_camera_is_answered_and_teaches(user, system):
    label = new_label()
    user.open("live")
    user.press("Use the camera")
    expect(best_guess(user)).to_be_visible()
    user.submit(FIELD, label, "Teach")
    user.sees(f"Learned as “{label}”.")
    video = user.page.locator("video").element_handle()
    user.open("models")
    wait_for(lambda: not video.evaluate("(video) => video.srcObject.active"))
    (sample,) = system.samples(label)
    system.api.delete(f"/samples/{sample}?wait=true")  # It is green, which other tests ask about.
    system.wait_for_model()


def test_over_plain_http_a_phone_takes_a_photo_instead(browser, system):
    with visiting(browser, system, is_mobile=True, has_touch=True) as user:
        user.url = system.url.replace("127.0.0.1", "desk")
        user.open("live")
        assert user.page.evaluate("navigator.mediaDevices") is None
        expect(user.page.get_by_label("Take a photo")).to_have_attribute("capture", "environment")
        user.choose("Take a photo", upload(new_photo("green")))
        expect(best_guess(user)).to_have_text("green")
        user.submit(FIELD, "green", "Teach")
        user.sees("Learned as “green”.")
        user.open("review")
        user.sees("Nothing is waiting")


def test_each_camera_s_newest_frame_and_answer_are_shown(user, system):
    user.open("live")
    for colour in "blue", "green":
        with support.bus_at({"state": str(system.folder / "onstream-state")}) as bus:
            bus.publish(Topic.FRAMES, [Frame(colour, new_photo(colour), MARKUP).record()])
        expect(user.page.locator("#cameras bdi")).to_have_text([colour, MARKUP])
        system.api.delete(f"/review/{colour}").raise_for_status()
    user.finds_it_accessible()
