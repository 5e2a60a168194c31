import pytest

import support
from api_client import BLUE, Api
from onstream_core.wire.messages import Topic


@pytest.mark.parametrize(
    ("request_line", "body", "status", "reason"),
    [
        ("POST /feedback", {"label": "glass"}, 400, '{"label": text, "id": text}'),
        ("POST /feedback", {"id": "", "label": "glass"}, 400, "id is empty"),
        ("POST /feedback", {"id": "a", "label": "glas"}, 400, "did you mean 'glass'"),
        ("POST /learn?label=glas", None, 400, "did you mean 'glass'"),
        ("PUT /samples/a", {"label": "glas"}, 400, "did you mean 'glass'"),
        ("DELETE /samples/", None, 400, "no id"),
        ("POST /classes/merge", {"label": "glass", "into": "glass"}, 400, "itself"),
        ("POST /classes/retire", {"label": "glas"}, 404, "did you mean 'glass'"),
        ("POST /models/9/pin", None, 404, "no snapshot 9"),
        ("POST /models/rollback", None, 404, "no earlier"),
    ],
)
def test_a_bad_request_gets_its_status_and_cause_and_publishes_nothing(
    bus, storage, request_line, body, status, reason
):
    api = Api(bus, storage, allowed_labels="glass, paper")
    api.post("/learn?label=glass", content=BLUE).raise_for_status()
    reply = api.request(*request_line.split(), json=body)
    assert (reply.status_code, reason in reply.json()["detail"]) == (status, True), reply.text
    assert (len(support.read_all(bus)), support.read_all(bus, Topic.LABELS)) == (1, [])
