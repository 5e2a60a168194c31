import re

import pytest
from playwright.sync_api import expect

from browser_user import System, new_photo
from commands import status, wait_for

pytestmark = pytest.mark.page


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """Has photos enough for an accuracy, and no traffic from other tests that would replace it."""
    with System(tmp_path_factory.mktemp("models"), method="frozen", holdout=0) as system:
        system.teach_enough_for_an_accuracy()
        yield system


def test_the_model_is_judged_rolled_back_pinned_and_freed(anyone, system):
    def served():
        return status(system.api)["model_version"]

    system.teach("red", new_photo("red"))
    system.wait_for_model()
    anyone.open("models")
    headline = anyone.page.locator("#estimates .headline")
    expect(headline).to_contain_text(re.compile(r"\d% by cross-validation, on \d+ photos"))
    anyone.press("Roll back")
    anyone.sees("is pinned")
    anyone.sees("Newer models are not served")
    earlier, newest = served(), system.api.get("/models").json()[0]["version"]
    assert earlier < newest
    anyone.finds_it_accessible()
    anyone.press(f"Pin model {newest}")
    wait_for(lambda: served() == newest)
    anyone.press("Serve the newest")
    anyone.sees("Each new model replaces it.")
    assert not any(model["pinned"] for model in system.api.get("/models").json())
