"""A schema of a PostgreSQL database."""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from pydantic import Field, SecretStr, field_validator

from reconciler.options import Name, require_extra
from reconciler.targets import Capabilities, Target, TargetOptions
from reconciler.targets.postgres.dialect import LONGEST_NAME
from reconciler.targets.sql.target import SqlTarget

# A stray @ or / would make part of a password the host or the database, which messages show.
_URL = re.compile(r"postgres(?:ql)?://(?:([^@/?:]*)(?::[^@/]*)?@)?([^@/?]*)(?:/([^@?]*))?(?:\?([^@]*))?")
# Where the host is forgotten, the password stands for the port.
_SERVER = re.compile(r"(?:\[[^\]]*\]|[^:]*)(?::\d*)?")
_PLACE_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "service": "PGSERVICE",
}
"""What says where a database is, each with the variable that libpq reads if the url leaves it out."""


class PostgresOptions(TargetOptions):
    type: Literal["postgres"]
    url: SecretStr
    """postgresql://user:password@host:port/database, with any of libpq's parameters after a question mark."""
    schema_: Name = Field("public", alias="schema")
    """Where the tables and the receipts go. It is created when first written to."""

    capabilities = Capabilities(keeps_records=True, holds_nul=False, why_unshared=None)

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        require_extra("postgres", "psycopg")
        if "\0" in url.get_secret_value() or not (parts := _URL.fullmatch(url.get_secret_value())):
            raise ValueError(
                "write it like postgresql://user:password@host:5432/database. "
                "In a password or a parameter, write @ as %40, / as %2F and % as %25."
            )
        if not all(map(_SERVER.fullmatch, parts[2].split(","))):
            raise ValueError("write it like postgresql://user:password@host:5432/database. Check its port.")
        return url

    @field_validator("schema_")
    @classmethod
    def _check_schema(cls, schema: str) -> str:
        if len(schema.encode()) > LONGEST_NAME or schema.startswith("pg_") or schema == "$user":
            raise ValueError(
                f"a schema's name has up to {LONGEST_NAME} bytes, is not $user and does not start with pg_."
            )
        return schema

    def address(self, project: Path) -> str:
        [(user, server, database, query)] = _URL.findall(self.url.get_secret_value())
        host, port = (server, "") if not re.search(r":\d*$", server) else server.rsplit(":", 1)
        given = {"host": host, "port": port, "dbname": database, "user": user}
        given |= {key: value for key, _, value in (pair.partition("=") for pair in query.split("&"))}
        place = {key: unquote(given.get(key, "")) or os.environ.get(name, "") for key, name in _PLACE_VARIABLES.items()}
        place["host"] = place["host"].lower()
        place["port"] = place["port"] or "5432"
        place["dbname"] = place["dbname"] or unquote(given["user"]) or os.environ.get("PGUSER", "")
        return f"postgres:{[*place.values(), self.schema_]}"

    def open(self, project: Path, state: Path) -> Target:
        from reconciler.targets.postgres.database import PostgresDatabase

        return SqlTarget(PostgresDatabase(self.url, self.schema_))
