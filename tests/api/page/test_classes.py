import pytest
from playwright.sync_api import expect

from browser_user import MARKUP, new_label, new_photo, numbers
from commands import status

pytestmark = pytest.mark.page

FIELD = "A new name, or a class"


def test_classes_are_found_sorted_renamed_merged_unmerged_and_retired(anyone, system):
    mark = next(numbers)
    big, small, renamed = (new_label(f"{start} {mark}") for start in ("a", "b", MARKUP))
    kept, moved = {system.teach(big), system.teach(big)}, {system.teach(small)}
    anyone.open("classes")
    anyone.type("Search the classes", str(mark))
    names = anyone.page.locator("tbody th bdi")
    expect(names).to_have_text([big, small])
    anyone.press("Learned")
    expect(names).to_have_text([small, big])
    expect(anyone.page.get_by_role("link", name="needs photos")).to_have_count(2)

    anyone.press(f"Change {big}")
    anyone.submit(FIELD, renamed, "Rename")
    anyone.sees(f"Renamed “{big}” to “{renamed}”.")
    expect(names).to_have_text([small, renamed])
    anyone.keeps_the_focus()
    anyone.finds_it_accessible()
    anyone.press(f"Change {small}")
    anyone.submit(FIELD, renamed, "Merge")
    anyone.sees(f"Merged “{small}” into “{renamed}”.")
    assert system.samples(renamed) == kept | moved
    anyone.press(f"Undo the merge of {small}")
    anyone.sees(f"Made “{small}” a class again.")
    assert (system.samples(renamed), system.samples(small)) == (kept, moved)

    anyone.press(f"Change {renamed}")
    anyone.press("Retire this class…")
    anyone.press("Retire")
    expect(names).to_have_text([small])
    assert system.samples(renamed, retired=True) == kept
    anyone.press("Undo", within=anyone.page.locator("#toast"))
    anyone.sees("Undone.")
    assert system.samples(renamed) == kept


def test_only_a_rename_is_called_one_and_a_pin_is_not_hidden(user, system):
    first, second, other = new_label(), new_label(), new_label()
    system.teach(first), system.teach(other)
    system.write("POST", "/classes/merge", label=first, into=second)
    version = status(system.api)["model_version"]
    system.api.post(f"/models/{version}/pin").raise_for_status()
    try:
        user.open("classes")
        expect(user.page.locator("#pinned")).to_contain_text(f"Model {version} is pinned")
        user.type("Search the classes", other)
        user.press(f"Change {other}")
        user.submit(FIELD, first, "Rename")
        user.sees(f"Renamed “{other}” to “{first}”. Model {version} is pinned")
    finally:
        system.api.delete("/models/pin")
    assert [len(system.samples(label)) for label in (first, second)] == [1, 1]
    expect(user.page.locator("#pinned")).to_be_hidden()


def test_a_typo_is_merged_in_one_step(user, system):
    typos = {system.teach("grean", new_photo("green")) for _ in range(2)}
    user.open("classes")
    user.type("Search the classes", "grean")
    user.sees("grean looks like green")
    user.press("Merge grean into green")
    user.sees("grean is now green")
    assert typos <= system.samples("green")
