"""Debian's nginx in front of an API, with the configuration that the docs give."""

import re
import shutil
from contextlib import contextmanager

from commands import Command, wait_for
from local_kafka import free_ports, listens
from support import ROOT

AROUND = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{ gzip on; access_log off; {folders} {server} }}
"""
FOLDERS = "client_body", "proxy", "fastcgi", "scgi", "uwsgi"


def documented(under_prefix=False):
    page = (ROOT / "docs" / "production.md").read_text(encoding="utf-8")
    server, prefixed = re.findall(r"```nginx\n(.*?)```", page, re.DOTALL)
    (at_root,) = re.findall(r"location / {.*?}", server, re.DOTALL)
    return server.replace(at_root, prefixed) if under_prefix else server


@contextmanager
def nginx(folder, server, api_url):
    """Yields its port. Only the two addresses in `server` are changed."""
    (port,) = free_ports(1)
    for old, new in ("listen 80;", f"listen 127.0.0.1:{port};"), ("http://127.0.0.1:8000", api_url):
        assert server.count(old) == 1
        server = server.replace(old, new)
    folders = " ".join(f"{name}_temp_path {name};" for name in FOLDERS)
    (folder / "nginx.conf").write_text(AROUND.format(folders=folders, server=server))
    program = [shutil.which("nginx") or "/usr/sbin/nginx"]
    process = Command(folder, "nginx", "-p", folder, "-c", "nginx.conf", program=program)
    try:
        wait_for(lambda: process.poll() is not None or listens(port))
        assert process.poll() is None, process.output
        yield port
    finally:
        process.end()
