import re

import pytest
from playwright.sync_api import expect

from browser_user import MARKUP, new_label, new_photo, upload
from commands import status, wait_for

pytestmark = pytest.mark.page

ID = re.compile("[0-9a-f]{16}")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def test_each_photo_has_its_real_outcome_and_the_batch_can_be_undone(anyone, system):
    label, other, old, taken = new_label(MARKUP), new_label(), new_photo(), new_photo()
    kept, contested = system.teach(label, old), system.teach(other, taken)
    files = {"a.png": new_photo(), "b.png": new_photo(), "old.png": old, "taken.png": taken}
    anyone.open("teach")
    anyone.choose("Choose photos", [upload(v, k) for k, v in (files | {"<b>.txt": b"a"}).items()])
    anyone.press("Teach 5 photos")
    anyone.sees("Give these photos a label first.")
    anyone.submit("Their label", label, "Teach 5 photos")
    anyone.sees("2 learned, 1 already taught, 2 not taught.")
    problems = anyone.page.locator(".outcomes li:has(.bad)")
    expect(problems.filter(has_text="<b>.txt")).to_contain_text("Not an image")
    expect(problems.filter(has_text="taken.png")).to_contain_text(other)
    assert len(system.samples(label)) == 3
    anyone.finds_it_accessible()
    anyone.press("Undo")
    anyone.sees("1 already taught, 2 undone, 2 not taught.")
    anyone.keeps_the_focus()
    anyone.press("Use this label")
    anyone.sees("1 relabelled")
    assert system.samples(label) == {kept, contested}


@pytest.mark.parametrize("how", ["drop", "choose"])
def test_folders_give_labels_and_splits_and_a_near_name_asks_first(user, system, tmp_path, how):
    new = new_label()
    files = {
        f"train/{new}/1.png": new_photo(),
        f"test/{new}/2.png": new_photo(),
        f"train/{new}/.DS_Store": b"clutter",
        "train/Blue/1.png": new_photo("blue"),
    }
    write(tmp_path / "photos", files)
    blue = system.samples("blue")
    user.open("classes" if how == "drop" else "teach")
    if how == "drop":
        user.drop(tmp_path / "photos")
    else:
        user.choose("Choose a folder", tmp_path / "photos")
    user.press("Teach 3 photos")
    user.sees("“Blue” is not a class yet")
    user.finds_it_accessible()
    user.press("Use “blue”")
    user.sees("2 learned, 1 held out to test the model.")
    assert [len(system.samples(new, split=split)) for split in ("train", "test")] == [1, 1]
    assert (len(system.samples("blue") - blue), system.samples("Blue")) == (1, set())


def send(user, label, photos):
    user.open("teach")
    user.choose("Choose photos", [upload(photo, f"{n}.png") for n, photo in enumerate(photos)])
    user.submit("Their label", label, "Teach")


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["cat/2023", "dog/2023", "dog"], ["cat", "dog"]),
        (["export/cat", "export/dog/old"], ["cat", "dog"]),
        (["train/cat/2023", "test/cat/2024"], ["cat"]),
        (["cat/train", "cat/test", "dog/train"], ["cat", "dog"]),
        (["car", "train"], ["car", "train"]),
    ],
)
def test_the_top_folder_is_the_class_as_with_data(user, tmp_path, folders, labels):
    write(tmp_path / "photos", {f"{folder}/1.png": new_photo() for folder in folders})
    user.open("teach")
    user.drop(tmp_path / "photos")
    expect(user.page.locator("#groups h2")).to_have_text(labels)


def test_enter_sends_nothing_unchecked_and_two_spellings_make_one_class(user, system, tmp_path):
    label, keyboard, sent = new_label("lime"), user.page.keyboard, []
    write(tmp_path, {f"{name}/1.png": new_photo() for name in ("a", label, label.title())})
    user.page.on("request", lambda request: "/learn" in request.url and sent.append(request))
    user.open("teach")
    user.drop(*tmp_path.iterdir())
    fields = user.page.get_by_label("Their label")
    fields.first.fill("gree")
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    expect(fields.first).to_have_value("green")
    expect(fields.first).to_be_focused()
    fields.first.fill(label)
    for _ in range(3):
        keyboard.press("Enter")
    expect(user.page.get_by_role("button", name="Teach 3 photos")).to_be_focused()
    assert not sent
    keyboard.press("Enter")
    user.press(f"Use “{label}”")
    user.sees("3 learned.")
    assert (len(system.samples(label)), system.samples(label.title())) == (3, set())


def test_a_second_enter_does_not_stop_the_batch(user, system):
    label, held = new_label(), user.hold("**/learn?*", times=4)
    user.open("teach")
    user.choose("Choose photos", [upload(new_photo(), f"{n}.png") for n in range(6)])
    user.type("Their label", label)
    user.page.get_by_role("button", name="Teach 6 photos").press("Enter")
    routes = held()
    user.page.keyboard.press("Enter")
    for route in routes:
        route.continue_()
    user.sees("6 learned.")
    user.keeps_the_focus()


def test_a_lost_reply_is_counted_and_undone_with_the_rest(user, system, tmp_path):
    label = new_label()
    user.lose_reply("**/learn?*")
    user.open("live")
    user.drop(*write(tmp_path, {f"{n}.png": new_photo() for n in range(4)}))
    user.submit("Their label", label, "Teach 4 photos")
    user.sees("4 learned.")
    assert len(system.samples(label)) == 4
    user.page.route("**/undo?*", lambda route: route.abort(), times=1)
    user.press("Undo")
    user.sees("4 learned. No reply came")
    user.press("Undo")
    user.sees("4 undone.")
    assert not system.samples(label)


def test_an_undo_passes_over_what_changed_since_and_shows_it(user, system):
    label, other = new_label(), new_label()
    send(user, label, [new_photo() for _ in range(6)])
    user.sees("6 learned.")
    removed, moved, *_ = system.samples(label)
    system.write("DELETE", f"/samples/{removed}")
    system.write("PUT", f"/samples/{moved}", label=other)
    user.press("Undo")
    user.sees("Undone, except for what was changed again since")
    changed = user.page.locator(".changed", has_text=f"now “{other}”")
    expect(changed.locator("img")).to_have_js_property("naturalWidth", 8)
    expect(user.page.locator("main")).not_to_contain_text(ID)
    assert (system.samples(label), system.samples(other)) == (set(), {moved})


def test_an_undo_from_elsewhere_shows_on_the_list(user, system):
    send(user, new_label(), [new_photo(), new_photo()])
    user.sees("2 learned.")
    system.write("POST", f"/actions/{system.api.get('/actions').json()[0]['id']}/undo")
    user.sees("2 undone.")
    expect(user.page.get_by_role("button", name="Undo")).to_have_count(0)


def test_a_typo_is_mended_with_one_click_by_sending_the_photos_again(user, system):
    typo, label, photos = new_label(), new_label(), [new_photo() for _ in range(3)]
    ids = [system.teach(typo, photo) for photo in photos]
    system.write("DELETE", f"/samples/{ids[0]}")
    send(user, label, photos)
    user.sees("3 not taught.")
    user.sees("This photo has been removed.")
    expect(user.page.locator("main")).not_to_contain_text(ID)
    user.press("Use this label for all 3")
    user.sees("1 learned, 2 relabelled.")
    assert system.samples(label) == {*ids}
    user.press("Undo")
    user.sees("3 undone.")
    assert (system.samples(label), system.samples(typo)) == (set(), {*ids[1:]})


def test_unlabelled_photos_go_to_review(user, system):
    user.open("teach")
    user.choose("Choose photos", upload(new_photo("red")))
    user.press("Send the unlabelled ones to Review")
    user.sees("1 sent to Review.")
    user.open("review")
    user.page.get_by_role("button", name="red").first.click()
    wait_for(lambda: not status(system.api)["review_waiting"])
    user.sees("1 labelled")
