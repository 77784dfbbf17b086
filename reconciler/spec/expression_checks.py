"""A mapping's `expr` columns and its `where`, each compiled against the columns that it may use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reconciler.options import require_extra
from reconciler.spec.documents import Places
from reconciler.spec.models import Mapping, Spec
from reconciler.spec.substitution import redact

if TYPE_CHECKING:
    from reconciler.columns.expressions import Expression


def check_expressions(spec: Spec, places: Places) -> None:
    for name, mapping in spec.mappings.items():
        for column in [*mapping.computed, *([None] if mapping.where else [])]:
            try:
                require_extra("duckdb", "duckdb")
                expression_of(mapping, column)
            except ValueError as error:
                key = ("mappings", name, *(("columns", column, "expr") if column else ("where",)))
                secrets = places.secrets_in(*key)
                places.report(key, _fault_without(secrets, mapping, column) if secrets else str(error))


def _fault_without(secrets: dict[str, str], mapping: Mapping, column: str | None) -> str:
    """DuckDB quotes an expression in pieces and in other spellings, so it is asked again with 0 for each secret."""
    try:
        require_extra("duckdb", "duckdb")
        _compile(redact(_text_of(mapping, column), dict.fromkeys(secrets.values(), "0")), mapping, column)
    except ValueError as error:
        return str(error)
    return (
        f"the value of {' or '.join(secrets)} does not fit in this expression. "
        "Text needs 'single quotes' around it, and a single quote within it has to be doubled."
    )


def _text_of(mapping: Mapping, column: str | None) -> str:
    return mapping.computed[column] if column else mapping.where or ""


def expression_of(mapping: Mapping, column: str | None) -> Expression:
    """Of that column, or else the mapping's `where`. Raises `ValueError`."""
    return _compile(_text_of(mapping, column), mapping, column)


def _compile(text: str, mapping: Mapping, column: str | None) -> Expression:
    from reconciler.columns.expressions import columns_used, compile_expression

    computed = list(mapping.computed)
    later = computed[computed.index(column) :] if column else []
    for name in (name for name in later if name.lower() in columns_used(text)):
        if name == column:
            raise ValueError("a column cannot use itself. Declare the file's column under another name, with from.")
        raise ValueError(f'"{name}" is computed after this column. Move it above.')
    types = {name: declared.type for name, declared in mapping.columns.items() if name not in later}
    any_column = not any(declared.is_read for declared in mapping.columns.values())
    expression = compile_expression(text, types, mapping.timezone, any_column=any_column)
    if column is None and expression.gives != "BOOLEAN":
        raise ValueError(f"this must be true or false for each row, but it gives {expression.gives}.")
    return expression
