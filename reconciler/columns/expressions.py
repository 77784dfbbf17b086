"""Checks that `where` and `expr` are SQL whose result depends on one row alone. Only such specs import this."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import duckdb
import orjson

from reconciler.options import did_you_mean

Node = dict[str, Any]

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
_SQL_TYPES = {"text": "VARCHAR", "json": "VARCHAR", "integer": "BIGINT", "float": "DOUBLE", "timestamp": "TIMESTAMPTZ"}
_NOT_OF_ONE_ROW = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's number",
}
# DuckDB does not mark these as volatile, as they hold still for the length of a query.
_OF_THE_MOMENT = re.compile(
    r"(get_)?current_\w+|now|today|localtime(stamp)?|transaction_timestamp|txid_current"
    r"|getvariable|getenv|in_search_path|version|(session_)?user"
)
_CLOCK_WORDS = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?")
_SCHEMAS = ("main", "system", "pg_catalog")


class Expression(NamedTuple):
    sql: str
    """The expression is in brackets, ready to be part of a query."""
    reads: dict[str, str]
    """The columns that it uses, with their types."""
    gives: str
    """DuckDB's name for the type of its result."""


class _Function(NamedTuple):
    is_scalar: bool
    is_volatile: bool
    macros: list[str]


@cache
def _database(timezone: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_SEALED)
    # The defaults of both come from the machine.
    database.execute("SET GLOBAL Calendar = 'gregorian'").fetchall()
    database.execute("SET GLOBAL TimeZone = ?", [timezone]).fetchall()
    # Otherwise a division by zero would load as Infinity.
    database.execute("SET GLOBAL ieee_floating_point_ops = false").fetchall()
    database.execute("SET GLOBAL lock_configuration = true").fetchall()
    return database


def connect(timezone: str = "UTC") -> duckdb.DuckDBPyConnection:
    """Opens a database for one thread. It can reach no file, network or extension."""
    return _database(timezone).cursor()


def cause_of(error: Exception) -> str:
    """Strips DuckDB's message of its error class, its advice on settings, and a query that is not the user's."""
    first = re.sub(r"^[\w ]+ Error: ", "", str(error).strip().splitlines()[0])
    first = re.sub(r" when casting from source column .*| Use TRY\(.*", "", first)
    return f"{first.rstrip('.!: ')}."


def compile_expression(text: str, types: Mapping[str, str], timezone: str, *, any_column: bool) -> Expression:
    """`types` are the columns that it may use; with `any_column`, other names are text. Raises `ValueError`."""
    spellings, reads = {name.lower(): name for name in types}, {}
    for name in _columns_in(_parse(text)):
        if declared := spellings.get(name):
            reads[declared] = types[declared]
        elif _CLOCK_WORDS.fullmatch(name):
            raise ValueError(_unsteady(name))
        elif any_column:
            reads[name] = "text"
        else:
            hint = did_you_mean(name, list(types)) or " Declare it under columns, or write text in 'single quotes'."
            raise ValueError(f'there is no column "{name}".{hint}')
    sql = f"(\n{text}\n)"
    row = ", ".join(f"NULL::{_SQL_TYPES.get(kind, kind)} AS {_quoted(name)}" for name, kind in reads.items())
    try:
        with connect(timezone) as connection:
            [(_, gives, *_)] = connection.execute(f"DESCRIBE SELECT {sql} FROM (SELECT {row or 1})").fetchall()
    except duckdb.Error as error:
        undeclared = reads.keys() - types.keys() and "VARCHAR" in str(error)
        raise ValueError(cause_of(error) + (" A column that is not declared is text." if undeclared else "")) from None
    return Expression(sql, reads, gives)


def columns_used(text: str) -> set[str]:
    """Returns the columns that an expression uses, in lower case. Raises `ValueError` if it is not valid."""
    return set(_columns_in(_parse(text)))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _statements(sql: str) -> list[Node]:
    with connect() as connection:
        [(tree,)] = connection.execute("SELECT json_serialize_sql(?, skip_empty := true)", [sql]).fetchall()
    parsed = orjson.loads(tree)
    if parsed["error"] and parsed["error_type"] == "parser":
        raise ValueError(f"this is not a SQL expression: {cause_of(ValueError(parsed['error_message']))}")
    return [statement["node"] for statement in parsed.get("statements", ())]


@cache
def _parse(text: str) -> Node:
    def clauses(statement: Node) -> Node:
        return statement | {"select_list": None, "from_table": statement.get("from_table", {}).get("type")}

    statements, [bare] = _statements(f"SELECT {text}"), _statements("SELECT 1")
    if len(statements) == 1 and clauses(statements[0]) == clauses(bare):
        first, *others = statements[0]["select_list"]
        if not others and not first.get("alias"):
            return dict(first)
    raise ValueError("this must be one SQL expression, such as price * quantity, and nothing more.")


def _columns_in(node: Any, parameters: frozenset[str] = frozenset()) -> Iterator[str]:
    """Also refuses what looks beyond the row. `parameters` are those of the lambdas around `node`."""
    if isinstance(node, list):
        for child in node:
            yield from _columns_in(child, parameters)
    if not isinstance(node, dict):
        return
    kind, name = node.get("class"), None
    if kind in _NOT_OF_ONE_ROW:
        raise ValueError(f"an expression sees one row at a time, so it cannot use {_NOT_OF_ONE_ROW[kind]}.")
    if kind == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
        parameters |= set(_columns_in(node["lhs"]))
    elif kind == "COLUMN_REF":
        name = node["column_names"][0]
    elif kind == "FUNCTION":
        _check_function(node["function_name"].lower(), len(node.get("arguments") or node.get("children") or ()))
        # In `city.upper()`, the column is parsed as a schema.
        owner = node.get("catalog") or node.get("schema")
        name = None if owner in _SCHEMAS else owner
    if name and name.lower() not in parameters:
        yield name.lower()
    yield from _columns_in(list(node.values()), parameters)


def _check_function(name: str, arguments: int) -> None:
    function = _functions().get(name)
    if function is None and name != "unlist":
        scalars = [known for known, function in _functions().items() if function.is_scalar]
        raise ValueError(f'there is no function "{name}".{did_you_mean(name, scalars)}')
    if function is None or not function.is_scalar:
        raise ValueError(f"an expression gives one value for one row, so it cannot use {name.removesuffix('_star')}.")
    # With one argument, `age` counts from today.
    if function.is_volatile or _OF_THE_MOMENT.fullmatch(name) or (name == "age" and arguments < 2):
        raise ValueError(_unsteady(name))
    if not all(_is_steady(macro) for macro in function.macros if not macro.startswith(f"{name}(")):
        raise ValueError(_unsteady(name))


def _is_steady(macro: str) -> bool:
    try:
        return not any(map(_CLOCK_WORDS.fullmatch, columns_used(macro)))
    except ValueError:
        return False


def _unsteady(name: str) -> str:
    return f"{name} does not depend on the row alone, so the same file could give other rows next time."


@cache
def _functions() -> dict[str, _Function]:
    query = """
        SELECT lower(function_name), bool_or(function_type IN ('scalar', 'macro')), bool_or(stability = 'VOLATILE'),
            list(macro_definition) FILTER (function_type = 'macro')
        FROM duckdb_functions() GROUP BY ALL
    """
    with connect() as connection:
        rows = connection.execute(query).fetchall()
    return {name: _Function(scalar, bool(volatile), macros or []) for name, scalar, volatile, macros in rows}
