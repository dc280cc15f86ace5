"""Run an SQL expression over a table in real databases."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import psycopg

from tests.tools import require

_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "O": "TEXT"}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self._connection = dialect, connection

    def store(self, frame):
        """Replace the table, which keeps the order of the rows in a column of its own."""
        frame = frame.assign(row_order=range(len(frame)))
        run = self._connection.execute
        quoted = ['"' + name.replace('"', '""') + '"' for name in frame.columns]
        columns = [f"{n} {_TYPES[t.kind]}" for n, t in zip(quoted, frame.dtypes, strict=True)]
        run("DROP TABLE IF EXISTS scored")
        run(f"CREATE TABLE scored ({', '.join(columns)})")
        if self.dialect == "duckdb":
            self._connection.from_df(frame).insert_into("scored")
            return
        cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        rows = [[str(c) if isinstance(c, pd.Timestamp) else c for c in row] for row in cells]
        marks = ", ".join(["?" if self.dialect == "sqlite" else "%s"] * len(columns))
        self._connection.cursor().executemany(f"INSERT INTO scored VALUES ({marks})", rows)

    def values(self, expression):
        query = f"SELECT {expression} FROM scored ORDER BY row_order"
        return [value for (value,) in self._connection.execute(query).fetchall()]


@contextmanager
def database(dialect):
    openers = {
        "duckdb": lambda: duckdb.connect(config={"threads": 1}),
        "sqlite": lambda: closing(sqlite3.connect(":memory:")),
        "postgresql": _postgresql,
    }
    with openers[dialect]() as connection:
        yield Database(dialect, connection)


@contextmanager
def _postgresql():
    """Start a server in a new folder, which listens only on a socket there, and stop it after."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    programs = Path(require(installed[-1], "PostgreSQL")).parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="fissure-pg-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "-N")
        settings = f"-k {folder} -p 5432 -c listen_addresses= -c fsync=off"
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", settings)
        try:
            address = {"host": folder, "port": 5432, "user": "test", "dbname": "postgres"}
            with psycopg.connect(prepare_threshold=None, **address, autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
