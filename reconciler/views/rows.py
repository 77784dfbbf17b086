"""The rows of a file: those that would load, and those that were set aside."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from reconciler.engine.preview import Preview
from reconciler.model import LINE, Receipt, Reject
from reconciler.views.report import fault_title
from reconciler.views.terminal import say, say_document, say_error, say_table


def _reject_json(reject: Reject) -> dict[str, Any]:
    return {
        "part": reject.part,
        **({"table": reject.table_name} if reject.table_name else {}),
        "line": reject.line,
        "column": reject.column_name,
        "value": reject.value,
        "reason": reject.reason,
        "raw": reject.raw,
        "loaded": bool(reject.loaded),
    }


def _show_reject(path: str, reject: Reject) -> None:
    path += f', in "{reject.part}"' if reject.part else ""
    table = f', table "{reject.table_name}"' if reject.table_name else ""
    column = f', column "{reject.column_name}"' if reject.column_name else ""
    loaded = " Loaded as NULL." if reject.loaded else ""
    say(f"{path}, line {reject.line}{table}{column}: {reject.reason}{loaded}", "yellow")
    if reject.raw:
        say(f"  {reject.raw}")


def show_rejects(rejects: Sequence[tuple[Receipt, Reject]], *, more: bool, as_json: bool) -> None:
    if as_json:
        say_document(rejects=[{"mapping": r.mapping, "path": r.path, **_reject_json(reject)} for r, reject in rejects])
        return
    for receipt, reject in rejects:
        _show_reject(f"{receipt.mapping}: {receipt.path}", reject)
    if more:
        say(f"These are the first {len(rejects):,}. --limit 0 lists them all.")
    elif not rejects:
        say("No rows were set aside.")


def show_preview(preview: Preview, *, as_json: bool) -> None:
    several = len(preview.tables) > 1
    if as_json:
        say_document(
            path=preview.path,
            **vars(next(iter(preview.tables.values()))),
            **({"tables": {name: vars(table) for name, table in preview.tables.items()}} if several else {}),
            rejects=[_reject_json(reject) for reject in preview.rejects],
            notes=preview.notes,
            failed=preview.fault and preview.fault.to_json(),
        )
    elif any(table.rows for table in preview.tables.values()) or not preview.fault:
        for number, (name, table) in enumerate(preview.tables.items()):
            if number:
                say()
            say(f"{preview.path} -> {name}" if several else preview.path, bold=True)
            rows = ([row[LINE], *(shown_value(row[column]) for column in table.columns)] for row in table.rows)
            say_table([(LINE, *table.columns), ("", *table.columns.values())], rows, fit=True)
        for reject in preview.rejects:
            _show_reject(preview.path, reject)
        for note in preview.notes:
            say(f"note: {note}")
    if preview.fault:
        say_error(fault_title(preview.fault), preview.fault.remedy or "")


def shown_value(value: Any) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.replace(tzinfo=None)}Z"
    if isinstance(value, bool):
        return str(value).lower()
    return "NULL" if value is None else '""' if value == "" else str(value)
