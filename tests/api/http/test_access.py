import re

import pytest

import support
from api_client import BLUE, Api
from onstream_api.settings import ServerSettings
from onstream_core.errors import SettingError
from onstream_core.wire.messages import Topic


def guarded_requests(api):
    """Every route that is not a GET, so that a new one cannot be forgotten, and the images."""
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(verb, path) for path, verbs in paths.items() for verb in verbs if verb != "get"]
    routes += [("get", "/samples"), ("get", "/review"), ("get", "/review/1"), ("get", "/maps/1")]
    return [(verb, re.sub("{.*}", "1", path) + "?id=1") for verb, path in routes]


def test_routes_that_change_state_or_show_images_need_the_token(bus, storage, model):
    api = Api(bus, storage, token="s3cret")
    api.announce(1, model)
    assert len(guarded_requests(api)) == 28
    for request in guarded_requests(api):
        for wrong in "", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer sécret".encode():
            assert api.request(*request, headers={"Authorization": wrong}).status_code == 401
        right = {"Authorization": "bearer s3cret"}
        assert api.request(*request, headers=right).status_code not in (401, 403)
    assert api.post("/predict", content=BLUE).is_success
    assert all(api.get(path).is_success for path in ("/", "/status", "/metrics", "/models"))
    with pytest.raises(SettingError, match="not empty"):
        ServerSettings(token="")


@pytest.mark.parametrize(
    ("headers", "refused"),
    [
        ({"Origin": "https://other.example"}, True),
        ({"Origin": "null"}, True),
        ({"Origin": "http://127.0.0.1:3000", "Host": "127.0.0.1:8000"}, True),
        ({"Sec-Fetch-Site": "same-site"}, True),
        ({"Origin": "http://other.example:8000", "Host": "other.example:8000"}, True),
        ({"Origin": "http://ours.example", "Host": "ours.example"}, False),
        ({"Origin": "http://[::1]:8000", "Host": "[::1]:8000"}, False),
        ({"Origin": "http://localhost:8000", "Host": "localhost:8000"}, False),
        ({}, False),
    ],
)
def test_cross_site_requests_are_refused(bus, storage, headers, refused):
    api = Api(bus, storage, allowed_hosts="Ours.example")
    for request in guarded_requests(api):
        assert (api.request(*request, headers=headers).status_code == 403) is refused


def test_a_rewritten_host_is_named_unless_the_browser_vouches_for_the_page(api):
    proxied = {"Origin": "https://desk:8443", "Host": "127.0.0.1:8000"}
    detail = api.delete("/models/pin", headers=proxied).json()["detail"]
    assert detail.startswith("the Host header is 127.0.0.1:8000, but the page is at https://desk:")
    api.poll()
    assert api.delete("/models/pin", headers=proxied | {"Sec-Fetch-Site": "same-origin"}).is_success


FOREIGN = {"Host": "other.example:8000"}


def browser_requests(api):
    """Every route but the probes, as another site's page sends it once its name points here."""
    for path, verbs in api.get("/openapi.json").json()["paths"].items():
        for verb in verbs if path not in ("/healthz", "/readyz") else ():
            origin = {} if verb == "get" else {"Origin": "http://other.example:8000"}
            yield verb, re.sub("{.*}", "1", path) + "?record=false", FOREIGN | origin


@pytest.mark.parametrize(("token", "refusal"), [(None, 403), ("s3cret", 401)])
def test_no_route_answers_under_a_foreign_host_name(bus, storage, model, token, refusal):
    api = Api(bus, storage, token=token)
    api.announce(1, model)
    requests = [*browser_requests(api)]
    assert len(requests) > 25
    for verb, path, headers in requests:
        for guess in {}, {"Authorization": "Bearer guess"}:
            reply = api.request(verb, path, headers=headers | guess, content=BLUE)
            assert (reply.status_code, "allowed_hosts" in reply.text) == (refusal, True), path


@pytest.mark.parametrize("token", [None, "s3cret"])
def test_probes_scrapers_programs_and_the_page_files_still_work(bus, storage, model, token):
    api = Api(bus, storage, token=token, allowed_hosts="ours.example")
    api.announce(1, model)
    for path in "/healthz", "/readyz", "/", "/page/main.js", "/docs", "/openapi.json":
        assert api.get(path, headers=FOREIGN).is_success
    for host in "api:8000", "10.1.2.3:8000", "ours.example":
        assert api.get("/metrics", headers={"Host": host}).is_success
    assert api.post("/predict", headers=FOREIGN, content=BLUE).is_success  # No browser sent it.


def test_the_token_works_under_any_host_name(bus, storage, model):
    api = Api(bus, storage, token="s3cret")
    api.announce(1, model)
    for verb, path, headers in browser_requests(api):
        if not path.startswith("/predictions"):  # Its reply never ends.
            reply = api.request(verb, path, headers=headers | {"Authorization": "Bearer s3cret"})
            assert reply.status_code not in (401, 403), path


def test_with_a_token_an_anonymous_prediction_is_answered_but_not_recorded(bus, storage, model):
    api = Api(bus, storage, token="s3cret")
    api.announce(1, model)

    def predict(authorization=None, **query):
        headers = {"Authorization": authorization} if authorization else {}
        return api.post("/predict", content=BLUE, params=query, headers=headers)

    for anonymous in predict(), predict(record=True), predict("Basic of-a-proxy"):
        assert anonymous.json()["label"]
    assert predict("Bearer s3cre").status_code == predict(id="mine").status_code == 401
    known = predict("Bearer s3cret").json()["id"]
    api.record_predictions()
    assert [record.key.decode() for record in support.read_all(bus, Topic.PREDICTIONS)] == [known]
