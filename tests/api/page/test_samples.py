import pytest
from playwright.sync_api import expect

from browser_user import MARKUP, new_label, new_photo
from commands import wait_for

pytestmark = pytest.mark.page


def test_samples_of_a_class_are_selected_relabelled_and_removed(anyone, system):
    old, new = new_label(MARKUP), new_label()
    first, *others = [system.teach(old) for _ in range(3)]
    anyone.open("samples?show=retired")
    anyone.submit("Only this class", old, "Show")
    anyone.sees("There are no samples of a retired class")
    anyone.press("Newest", "link")
    boxes = anyone.page.get_by_role("checkbox", name=old)
    expect(boxes).to_have_count(3)
    anyone.use(boxes.first, "Space")  # The newest come first.
    anyone.page.keyboard.press("ArrowRight")
    anyone.page.keyboard.press("Space")
    anyone.finds_it_accessible()

    anyone.press("Relabel…")
    anyone.submit("A known or new label", new, "Relabel")
    anyone.sees(f"Relabelled 2 samples as “{new}”.")
    assert (system.samples(old), system.samples(new)) == ({first}, {*others})
    anyone.press("Undo")
    anyone.sees("Undone.")
    expect(boxes).to_have_count(3)
    anyone.keeps_the_focus()
    anyone.use(anyone.page.locator(".zoom[tabindex='0']"))
    anyone.sees("Taught on")
    anyone.finds_it_accessible()
    anyone.press("Close", within=anyone.page.get_by_role("dialog"))

    anyone.press("Select all")
    anyone.press("Remove…")
    anyone.press("Remove")
    anyone.sees("Removed 3 samples.")
    assert not system.samples(old)
    anyone.sees("There are no samples here.")
    anyone.keeps_the_focus()


def test_a_suspect_takes_its_suggestion_or_keeps_its_label(user, system):
    label = new_label()
    red, blue = (system.teach(label, new_photo(colour)) for colour in ("red", "blue"))
    wait_for(lambda: system.samples(label, suspect=True) == {red, blue})
    user.open(f"samples?show=suspect&label={label}")
    user.page.get_by_label("Looks like blue").check()
    user.press("Keep label")
    user.sees("Confirmed 1 sample")
    user.page.get_by_label("Looks like red").check()
    user.press("Use suggestion")
    user.sees("Relabelled 1 sample as “red”.")
    assert red in system.samples("red")
    assert system.api.get(f"/samples/{blue}").json()["confirmed"]
    system.api.delete(f"/samples/{blue}?wait=true").raise_for_status()


def test_a_long_list_is_selected_by_range_and_whole_with_its_actions_near(user, system):
    while len(system.samples(None, limit=62)) < 62:
        system.teach("green", new_photo("green"))
    total = len(system.samples(None, limit=500))
    user.open("samples")
    user.press("Select all")
    expect(user.page.locator("#actions [role=status]")).to_have_text(f"{total} selected")
    user.press("Select none")
    user.press("Show more")
    boxes = user.page.get_by_role("checkbox")
    expect(boxes).to_have_count(min(total, 120))
    boxes.nth(58).click()
    user.page.locator("#grid img").nth(61).click(modifiers=["Shift"])
    user.sees("4 selected")
    boxes.nth(61).press("Shift+Tab")
    expect(user.page.get_by_role("button", name="Remove…")).to_be_focused()


def select_all(user, system, count):
    label = new_label()
    ids = [system.teach(label) for _ in range(count)]
    user.open(f"samples?label={label}")
    user.press("Select all")
    expect(user.page.locator("#actions [role=status]")).to_have_text(f"{count} selected")
    return label, ids


def relabel(user, label):
    user.press("Relabel…")
    user.submit("A known or new label", label, "Relabel")


def test_changes_made_elsewhere_show_but_move_no_tile_during_a_selection(user, system):
    label, (first, second) = select_all(user, system, 2)
    boxes = user.page.get_by_role("checkbox")
    system.teach(label)
    system.write("DELETE", f"/samples/{first}")
    user.sees("Show new samples")
    expect(boxes).to_have_count(1)
    user.sees("1 selected")
    user.press("Show new samples")
    expect(boxes).to_have_count(2)
    user.press("Select none")
    system.teach(label), system.teach(label)
    system.write("PUT", f"/samples/{second}", label=new_label())
    expect(boxes).to_have_count(3)


def test_a_relabel_passes_over_a_sample_that_was_removed_elsewhere(user, system):
    _, ids = select_all(user, system, 6)
    new, held = new_label(), user.hold("**/samples/*", times=4)
    relabel(user, new)
    routes = held()
    system.write("DELETE", f"/samples/{ids.pop()}")
    for route in routes:
        route.continue_()
    user.sees(f"Relabelled 5 samples as “{new}”. 1 had been removed.")
    assert system.samples(new) == {*ids}


def test_a_removal_during_a_relabel_is_carried_out(user, system):
    old, _ = select_all(user, system, 2)
    new, held = new_label(), user.hold("**/samples/*", times=2)
    relabel(user, new)
    routes = held()
    user.press("Remove…")
    user.press("Remove")
    for route in routes:
        route.continue_()
    user.sees("Removed 2 samples.")
    assert not system.samples(old) | system.samples(new)


def test_a_relabel_whose_reply_is_lost_is_reported_and_undone(user, system):
    old, ids = select_all(user, system, 2)
    user.lose_reply("**/samples/*")
    relabel(user, new := new_label())
    expect(user.page.locator("#toast span")).to_have_text(f"Relabelled 2 samples as “{new}”.")
    user.press("Undo")
    user.sees("Undone.")
    assert system.samples(old) == {*ids}
