"""Real PostgreSQL: a new database, a whole server that a test may restart, and pgbouncer."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
from yarl import URL

from tests.support.waiting import TIMEOUT, eventually

_AS_ANOTHER = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
"""Neither program runs as root."""


def query(url, text, *values):
    """Runs a statement in hotplate's schema, and returns its rows."""
    with psycopg.connect(url) as connection:
        connection.execute("SET LOCAL search_path = hotplate")
        cursor = connection.execute(text, values or None)
        return cursor.fetchall() if cursor.description else None


def answers(url):
    with contextlib.suppress(psycopg.OperationalError):
        return query(url, "SELECT 1")
    return False


@contextlib.contextmanager
def new_database(options=""):
    """The URL of an empty database on the server that POSTGRES_URL names."""
    url, name = os.environ["POSTGRES_URL"], f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield str(URL(url).with_path(name))
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class _Program:
    """A server on a loopback port of its own, with a folder of its own."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        if _AS_ANOTHER:
            shutil.chown(self.folder, **_AS_ANOTHER)
        # It never listens. It keeps the port from being given away while the server is down.
        self._keeper = socket.socket()
        self._keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._keeper.bind(("127.0.0.1", 0))
        self.port = self._keeper.getsockname()[1]
        self._command = self._set_up()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._keeper.close()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, stdout=log, stderr=log, **_AS_ANOTHER
            )
        eventually(lambda: self.process.poll() is not None or answers(self.url))
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(TIMEOUT)


class OwnPostgres(_Program):
    stop_signal = signal.SIGINT  # a fast shutdown, which ends its sessions

    def _set_up(self):
        programs, data = Path(os.environ["LAB_POSTGRES_BIN"]), self.folder / "data"
        self.url = f"postgresql://test@127.0.0.1:{self.port}/postgres"
        initdb = [programs / "initdb", "--no-sync", "-Utest", "-EUTF8", "--no-locale", data]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **_AS_ANOTHER)
        return [programs / "postgres", "-D", data, "-h127.0.0.1", f"-p{self.port}", "-k", ""]


class PgBouncer(_Program):
    """In transaction mode, which keeps no session's state and loses notifications."""

    stop_signal = signal.SIGTERM

    def __init__(self, url):
        self._target = URL(url)

    def _set_up(self):
        target = self._target
        self.url = str(target.with_host("127.0.0.1").with_port(self.port))
        (self.folder / "users").write_text(f'"{target.user}" "{target.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.host} port={target.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 4\nserver_round_robin = 1\n"
        )
        return [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pgbouncer.ini"]
