"""A fake of an Iceberg REST catalog: the endpoints of its OpenAPI specification that a writer needs.

PyIceberg's SQL catalog keeps the tables. Clients get the storage's settings only with a table, as from a real one.
"""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import CommitTableRequest, StagedTable

from tests.sources.serving import PASSWORD, web_server

_ERRORS = {
    exceptions.UnauthorizedError: (401, "NotAuthorizedException"),
    exceptions.NoSuchNamespaceError: (404, "NoSuchNamespaceException"),
    exceptions.NoSuchTableError: (404, "NoSuchTableException"),
    exceptions.NamespaceAlreadyExistsError: (409, "AlreadyExistsException"),
    exceptions.TableAlreadyExistsError: (409, "AlreadyExistsException"),
    exceptions.CommitFailedException: (409, "CommitFailedException"),
}
_DEFAULTS = {"write.parquet.compression-codec": "zstd"}
"""Iceberg's Java library gives these to every new table."""


class _Handler(BaseHTTPRequestHandler):
    def _respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.headers.get("Authorization") != f"Bearer {PASSWORD}":
                raise exceptions.UnauthorizedError("Not authorized")
            with self.server.turn:
                answer = self._answer(self.server.catalog, urlsplit(self.path), body)
            status = 204 if answer is None else 200
        except tuple(_ERRORS) as error:
            status, kind = _ERRORS[type(error)]
            answer = {"error": {"message": str(error), "type": kind, "code": status}}
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = _respond

    def _answer(self, catalog, url, body):
        match [self.command, *map(unquote, url.path.split("/")[2:])]:
            case ["GET", "config"]:
                return {"defaults": {}, "overrides": {"prefix": "main"}}
            case ["POST", "main", "namespaces"]:
                catalog.create_namespace(tuple(json.loads(body)["namespace"]))
                return json.loads(body)
            case ["GET", "main", "namespaces", space]:
                return {"namespace": [space], "properties": catalog.load_namespace_properties(space)}
            case ["POST", "main", "namespaces", space, "tables"]:
                asked = CreateTableRequest.model_validate({"location": None} | json.loads(body))
                catalog.load_namespace_properties(space)
                if catalog.table_exists(name := (space, asked.name)):
                    raise exceptions.TableAlreadyExistsError(f"Table already exists: {asked.name}")
                definition = name, asked.table_schema, None, asked.partition_spec, asked.write_order, _DEFAULTS
                if asked.stage_create:
                    return self._loaded(catalog.create_table_transaction(*definition).table_metadata, None)
                table = catalog.create_table(*definition)
                return self._loaded(table.metadata, table.metadata_location)
            case ["GET", "main", "namespaces", space, "tables", name]:
                table = catalog.load_table((space, name))
                return self._loaded(table.metadata, table.metadata_location)
            case ["POST", "main", "namespaces", space, "tables", name]:
                asked, table = CommitTableRequest.model_validate_json(body), StagedTable((space, name), *[None] * 4)
                return json.loads(catalog.commit_table(table, asked.requirements, asked.updates).model_dump_json())
            case ["DELETE", "main", "namespaces", space, "tables", name]:
                is_purged = parse_qs(url.query.lower()).get("purgerequested") == ["true"]
                return (catalog.purge_table if is_purged else catalog.drop_table)((space, name))
        raise AssertionError(f"{self.command} {self.path} is not faked")

    def _loaded(self, metadata, location):
        content = json.loads(metadata.model_dump_json())
        return {"metadata-location": location, "metadata": content, "config": self.server.storage}

    def log_message(self, *_):
        pass


@contextmanager
def rest_catalog(database, warehouse, storage):
    """Yields its URL. Its token is `PASSWORD`."""
    properties = {"uri": f"sqlite:///{database}", "warehouse": warehouse, **storage}
    with closing(SqlCatalog("rest", **properties)) as catalog, web_server(_Handler) as server:
        server.catalog, server.storage, server.turn = catalog, storage, threading.Lock()
        yield server.url
