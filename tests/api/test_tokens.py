"""The token that the API makes when other machines can reach it, and the links that carry it."""

import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest

from onstream.supervision import greeting
from onstream_api import address
from onstream_api.settings import ApiConfig
from onstream_api.tokens import token_for
from onstream_core.errors import SettingError


def token(state, host="0.0.0.0", **values):
    config = ApiConfig.of({"state": str(state), "host": host, "port": 0} | values)
    with address.listen(config.server) as listener:
        return token_for(config, listener)


def test_replicas_that_start_together_share_one_token_that_only_its_owner_reads(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        (made,) = set(pool.map(token, [tmp_path / "state"] * 8))
    assert len(made) >= 32
    assert made == token(tmp_path / "state") != token(tmp_path / "other")
    assert stat.S_IMODE((tmp_path / "state" / "token").stat().st_mode) == 0o600


def test_none_is_made_on_loopback_or_if_the_user_has_decided(tmp_path):
    assert token(tmp_path, "localhost") is token(tmp_path, token="off") is None
    assert token(tmp_path, token="mine") == "mine"
    assert not [*tmp_path.iterdir()]


def test_a_token_that_cannot_be_kept_or_used_stops_the_api(tmp_path):
    (tmp_path / "token").write_text("two words")
    with pytest.raises(SettingError, match="delete it"):
        token(tmp_path)
    with pytest.raises(SettingError, match="set ONSTREAM_TOKEN"):
        token(tmp_path / "token" / "state")


def test_the_links_name_this_machine_s_own_addresses_beyond_loopback():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert address.network_urls(listener) == {}
    with socket.create_server(("0.0.0.0", 0)) as listener:
        urls, port = [*map(urlsplit, address.network_urls(listener))], listener.getsockname()[1]
    if not urls:
        pytest.skip("needs a network interface")
    for url in urls:
        assert (ip_address(url.hostname).is_loopback, url.port) == (False, port)
        socket.create_server((url.hostname, 0)).close()  # Only an own address can be bound.


def test_a_token_that_the_user_gave_is_not_printed(tmp_path, capsys):
    config = ApiConfig.of({"state": str(tmp_path), "host": "0.0.0.0", "port": 0, "token": "hush"})
    with address.listen(config.server) as listener:
        greeting.say_address(config, listener)
    printed = capsys.readouterr().out
    assert "onstream is at" in printed
    assert "hush" not in printed
