import pytest
from playwright.sync_api import expect

from browser_user import MARKUP, new_label, new_photo

pytestmark = pytest.mark.page


def test_actions_from_elsewhere_are_listed_undone_and_redone(anyone, system):
    old, new = new_label(MARKUP), new_label()
    anyone.open("history")
    kept, removed = system.teach(old), system.teach(old)
    system.write("DELETE", f"/samples/{removed}")
    system.write("POST", "/classes/merge", label=old, into=new)
    rows = anyone.page.locator("#history li")
    expect(rows.first).to_contain_text(f"Renamed “{old}” to “{new}”")
    expect(rows.nth(1)).to_contain_text("Removed 1 sample")
    expect(rows.nth(1).get_by_role("button")).to_have_count(0)
    expect(rows.nth(2)).to_contain_text(f"Taught 1 photo as “{old}”")

    anyone.press(f"Undo: Renamed “{old}” to “{new}”")
    expect(rows.first).to_contain_text(f"Undid: Renamed “{old}”")
    expect(rows.nth(1).locator(".tag")).to_have_text("undone")
    assert system.samples(old) == {kept}
    anyone.keeps_the_focus()
    anyone.finds_it_accessible()
    anyone.use(rows.first.get_by_role("button", name="Redo"))
    expect(rows.first).to_contain_text(f"Redid: Renamed “{old}”")
    assert system.samples(new) == {kept}


def test_an_undo_shows_the_photo_that_was_changed_since(user, system):
    first, second = new_label(), new_label()
    sample = system.teach(first)
    system.write("PUT", f"/samples/{sample}", label=second)
    user.open("history")
    user.press(f"Undo: Taught 1 photo as “{first}”")
    toast = user.page.locator("#toast")
    expect(toast).to_contain_text(
        f"Not undone, because this was changed again since: now “{second}”"
    )
    expect(toast.locator("img")).to_have_js_property("naturalWidth", 8)
    assert system.samples(second) == {sample}


def test_older_actions_are_shown_on_request(user, system):
    while len(system.api.get("/actions?limit=51").json()) <= 50:
        system.teach("green", new_photo("green"))
    user.open("history")
    user.press("Show more")
    expect(user.page.locator("#history li").nth(50)).to_be_visible()
