"""Runs the real Home Assistant with only its MQTT and HTTP parts, on loopback, until SIGTERM.

    .home-assistant/bin/python run_home_assistant.py FOLDER BROKER_PORT HTTP_PORT

It prints each change of an entity as a line of JSON. It needs Home Assistant's own environment.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path
from unittest.mock import AsyncMock

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import http
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.setup import async_setup_component


@core.callback
def print_change(event):
    new = event.data["new_state"]
    fields = new and {"state": new.state, **new.attributes}
    print(json.dumps([event.data["entity_id"], fields], default=str), flush=True)


async def main(folder, broker_port, http_port):
    # It would look up its route to the internet, and fall back on listening everywhere.
    http.async_get_source_ip = AsyncMock(return_value="127.0.0.1")
    http.DEFAULT_BIND[:] = ["127.0.0.1"]
    Path(folder, ".storage", "http").unlink(missing_ok=True)
    Path(folder, "configuration.yaml").touch()
    config = {"http": {"server_host": ["127.0.0.1"], "server_port": int(http_port)}}

    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    assert await bootstrap.async_load_base_functionality(hass)
    await async_process_ha_core_config(hass, {})
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    hass.bus.async_listen("state_changed", print_change)
    for part in "http", "mqtt":
        assert await async_setup_component(hass, part, config)
    if not hass.config_entries.async_entries("mqtt"):
        entry = config_entries.ConfigEntry(
            domain="mqtt",
            title="broker",
            data={"broker": "127.0.0.1", "port": int(broker_port), "protocol": "5"},
            options={},
            source="user",
            version=2,
            minor_version=1,
            unique_id=None,
            discovery_keys={},
            subentries_data=None,
        )
        await hass.config_entries.async_add(entry)
    await hass.async_run()


logging.basicConfig(level=logging.WARNING)
asyncio.run(main(*sys.argv[1:]))
