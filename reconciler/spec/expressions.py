"""Compiles a mapping's `expr` and `where`, and checks them without quoting a secret."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reconciler.options import require_extra
from reconciler.spec.documents import Places
from reconciler.spec.models import Output, Spec
from reconciler.spec.substitution import redact

if TYPE_CHECKING:
    from reconciler.columns.expressions import Expression


def check_expressions(spec: Spec, places: Places) -> None:
    for name, mapping in spec.mappings.items():
        for output in mapping.outputs:
            key = ("mappings", name, *output.place)
            for column in output.computed:
                _check_expression(output, column, mapping.timezone, (*key, "columns", column, "expr"), places)
            if output.where:
                _check_expression(output, None, mapping.timezone, (*key, "where"), places)


def _check_expression(output: Output, column: str | None, zone: str, key: tuple[str, ...], places: Places) -> None:
    try:
        require_extra("duckdb", "duckdb")
        expression_of(output, column, zone)
    except ValueError as error:
        secrets = places.secrets_in(*key)
        places.report(key, _fault_without(secrets, output, column, zone) if secrets else str(error))


def _fault_without(secrets: dict[str, str], output: Output, column: str | None, zone: str) -> str:
    """DuckDB quotes an expression in pieces and in other spellings, so it is asked again with 0 for each secret."""
    try:
        require_extra("duckdb", "duckdb")
        _compile(redact(_text_of(output, column), dict.fromkeys(secrets.values(), "0")), output, column, zone)
    except ValueError as error:
        return str(error)
    return (
        f"the value of {' or '.join(secrets)} does not fit in this expression. "
        "Text needs 'single quotes' around it, and a single quote within it has to be doubled."
    )


def _text_of(output: Output, column: str | None) -> str:
    return output.computed[column] if column else output.where or ""


def expression_of(output: Output, column: str | None, zone: str) -> Expression:
    """Compiles that column's `expr`, or else the output's `where`. Raises `ValueError`."""
    return _compile(_text_of(output, column), output, column, zone)


def _compile(text: str, output: Output, column: str | None, zone: str) -> Expression:
    from reconciler.columns.expressions import columns_used, compile_expression

    computed = list(output.computed)
    later = computed[computed.index(column) :] if column else []
    for name in (name for name in later if name.lower() in columns_used(text)):
        if name == column:
            raise ValueError("a column cannot use itself. Declare the file's column under another name, with from.")
        raise ValueError(f'"{name}" is computed after this column. Move it above.')
    types = {name: declared.type for name, declared in output.columns.items() if name not in later}
    any_column = not any(declared.is_read for declared in output.columns.values())
    expression = compile_expression(text, types, zone, any_column=any_column)
    if column is None and expression.gives != "BOOLEAN":
        raise ValueError(f"this must be true or false for each row, but it gives {expression.gives}.")
    return expression
