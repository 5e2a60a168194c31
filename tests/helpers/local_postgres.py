"""A real PostgreSQL server for the tests, on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from commands import wait_for
from local_kafka import free_ports, listens

PASSWORD = "correct-horse"


class LocalPostgres:
    """PostgreSQL refuses to run as root, so root runs it as `nobody`."""

    def __init__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        found = shutil.which("pg_ctl") or (debian and debian[-1])
        assert found, "these tests need PostgreSQL: install Debian's `postgresql` package"
        self._programs = Path(found).parent
        self._user = "nobody" if os.geteuid() == 0 else None
        (self._port,) = free_ports(1)
        self.url = f"postgresql://onstream:{PASSWORD}@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="onstream-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        login = "--username=onstream", "--pwfile=password", "--auth=scram-sha-256"
        self._run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -c unix_socket_directories="
        self._run("pg_ctl", "start", "--wait", "--log=server.log", f"--options={options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    @contextmanager
    def pooler(self):
        """Yields the URL of a PgBouncer whose clients take turns at one session."""
        (port,) = free_ports(1)
        (self._folder / "users").write_text(f'"onstream" "{PASSWORD}"\n')
        (self._folder / "pooler.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={self._port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "--quiet", "pooler.ini"]
        with subprocess.Popen(command, cwd=self._folder, user=self._user) as process:
            try:
                wait_for(lambda: process.poll() is not None or listens(port))
                yield self.url.replace(f":{self._port}/", f":{port}/")
            finally:
                process.kill()

    def _run(self, program, *args):
        done = subprocess.run(
            [self._programs / program, "--pgdata=data", *args],
            cwd=self._folder,
            user=self._user,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
