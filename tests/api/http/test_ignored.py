import base64

from api_client import BLUE
from onstream_api.http.ignored import MAX_WARNINGS


def test_an_unknown_query_parameter_is_logged_once_for_each_route(api, caplog):
    for n in range(2):
        assert api.post(f"/learn?label=a&id=1&spilt={n}", content=BLUE).status_code == 202
        api.delete(f"/samples/{n}?spilt=test")
    assert api.post("/learn?lable=a", content=BLUE).status_code == 422
    learn, remove = (
        f"its URL takes {own}, action, wait" for own in ("label, id, split, group", "undo")
    )
    assert caplog.messages == [
        f"POST /learn ignores the query parameter 'spilt': {learn}",
        f"DELETE /samples/{{id}} ignores the query parameter 'spilt': {remove}",
        f"POST /learn ignores the query parameter 'lable': {learn}",
    ]


def test_a_parameter_sent_in_the_body_is_logged(api, caplog):
    image = base64.b64encode(BLUE).decode()
    api.post("/learn?label=a", files={"file": ("a", BLUE)}, data={"split": "test"})
    api.post("/learn?label=a", json={"image": image, "split": "test"})
    api.post("/feedback", json={"id": 1, "label": "a", "weight": 2})
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "POST /learn ignores the form field 'split'",
        "POST /learn ignores the JSON field 'split'",
        "POST /feedback ignores the JSON field 'weight'",
    ]


def test_the_warnings_are_few_short_and_printable(api, caplog):
    names = ["a\nERROR \x1b[2J\u202e%s" + "x" * 5000, *map(str, range(2 * MAX_WARNINGS))]
    assert api.get("/healthz", params=dict.fromkeys(names, "")).is_success
    assert len(caplog.messages) == MAX_WARNINGS
    assert all(line.isprintable() and len(line) < 150 for line in caplog.messages)
