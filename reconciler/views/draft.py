"""A draft as commented YAML."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reconciler import phrases
from reconciler.init.draft import Draft, DraftMapping, DraftTable, WithPlaceholders
from reconciler.spec.table_format import TableFormat
from reconciler.views.terminal import safe
from reconciler.views.yaml_text import commented, scalar


def spec_text(draft: Draft) -> str:
    lines = [
        "# Written by `reconciler init`, from every row of every file. Types are never guessed again:",
        "# review them here, then run `reconciler plan`.",
        *([f"project: {_value(draft.project)}", ""] if draft.project else []),
        "sources:",
        f"  inbox: {_value(draft.source).replace('$${', '${')}",
        "",
        "targets:",
        f"  warehouse: {_value(draft.target)}",
        "",
    ]
    return "\n".join(lines) + "\n" + mappings_text(draft, "inbox", "warehouse")


def mappings_text(draft: Draft, source: str, target: str) -> str:
    blocks = ["\n".join(_mapping_lines(draft, mapping, source, target)) for mapping in draft.mappings]
    return "mappings:\n" + "\n\n".join(blocks) + "\n"


def _mapping_lines(draft: Draft, mapping: DraftMapping, source: str, target: str) -> Iterator[str]:
    structure, first = mapping.structure, mapping.tables[0]
    # Reasons quote values, and a spec is no place for what is private or came encrypted.
    quotes = not (mapping.needs_decrypt or mapping.private_columns)
    rows = f", {phrases.count(first.rows, 'row')}" if structure.is_short else ""
    yield f"  {scalar(mapping.name)}:  # {phrases.count(len(mapping.paths), 'file')}{rows}"
    for part in structure.left_out if quotes else ():
        yield from textwrap.wrap(safe(f"Left out: {part}."), 120, initial_indent="    # ", subsequent_indent="    #   ")
    yield f"    source: {_value(source)}"
    yield f"    files: {_value(mapping.files)}" if mapping.files else "    # files: as they are"
    if mapping.later_files:
        yield "    # To load every date from this one on, use this line in its place:"
        yield f"    # files: {scalar(mapping.later_files)}"
    if mapping.members:
        yield f"    members: {_value(mapping.members)}"
    if mapping.needs_decrypt:
        yield from _decrypt_lines(draft.decrypt)
    if mapping.private_columns:
        yield safe(f"    # Keep mask and load: false as they are, for {phrases.listed(mapping.private_columns)}.")
    own = {key: value for key, value in first.keys.items() if structure.is_short and key in TableFormat.model_fields}
    settings, layout = structure.format | own, _layout_comment(mapping)
    if len(settings) == 1:
        yield from commented([(f"    format: {settings['type']}", layout)])
    else:
        reasons = structure.reasons | first.reasons if own else structure.reasons
        yield from commented([("    format:", layout), *_settings(settings, reasons if quotes else {}, "      ")])
    if any(guess.settings["type"] == "timestamp" for table in mapping.tables for guess in table.columns.values()):
        yield "    timezone: UTC  # of times that name no zone; change it if they are local"
    if structure.is_short:
        yield from _table_lines(first, {k: v for k, v in first.keys.items() if k not in own}, "    ", quotes=quotes)
        yield from _calendar_column(mapping, "    ")
    else:
        yield "    tables:"
        for table in mapping.tables:
            empty = "" if table.keys or table.columns else " {}"
            yield f"      {scalar(table.name)}:{empty}  # {phrases.count(table.rows, 'row')}"
            yield from _table_lines(table, table.keys, "        ", quotes=quotes)
            yield from _calendar_column(mapping, "        ") if table is first else ()
    if calendar := mapping.calendar:
        where = "the next line" if calendar.column in first.columns else f"the next line and {calendar.column}"
        period = calendar.every.replace("_", " ")
        yield f"    # A file comes every {period}. To be told of one that does not, uncomment {where}."
        yield f"    # expect: {_value({'every': calendar.every, 'column': calendar.column})}"
    yield from commented([(f"    {key}: {_value(value)}", reason) for key, (value, reason) in mapping.keys.items()])
    if checks := mapping.checks.settings:
        yield "    checks:"
        # Their placeholders are meant as such.
        lines = ((name, _value(value).replace("$${FILE", "${FILE")) for name, value in checks.items())
        yield from commented([(f"      {name}: {text}", mapping.checks.reasons[name]) for name, text in lines])
    yield f"    target: {_value(target)}"
    if structure.is_short and first.name != mapping.name:
        is_shared = any(other.tables[0].name == first.name for other in draft.mappings if other is not mapping)
        reason = "  # these files need other format settings than the rest" if is_shared else ""
        yield f"    table: {_value(first.name)}{reason}"


def _table_lines(table: DraftTable, keys: Mapping[str, Any], indent: str, *, quotes: bool) -> Iterator[str]:
    yield from commented(_settings(keys, table.reasons if quotes else {}, indent))
    if table.columns:
        yield f"{indent}columns:"
    lines = []
    for name, guess in table.columns.items():
        settings = guess.settings if len(guess.settings) > 1 else guess.settings["type"]
        lines.append((f"{indent}  {scalar(name)}: {_value(settings)}", guess.comment if quotes else ""))
    yield from commented(lines)


def _calendar_column(mapping: DraftMapping, indent: str) -> Iterator[str]:
    if (calendar := mapping.calendar) and calendar.column not in mapping.tables[0].columns:
        yield f"{indent}  # {calendar.column}: {_value(calendar.guess.settings)}"


def _settings(settings: Mapping[str, Any], reasons: Mapping[str, str], indent: str) -> list[tuple[str, str]]:
    return [(f"{indent}{name}: {_setting(name, value)}", reasons.get(name, "")) for name, value in settings.items()]


def _decrypt_lines(settings: Mapping[str, Sequence[str]] | None) -> Iterator[str]:
    if settings is None:
        yield "    # decrypt: as it is"
        return
    yield "    decrypt:" if settings else "    decrypt: {}  # set signed_by to have the signatures checked"
    for name, placeholders in settings.items():
        values = [text if re.fullmatch(r"[\w./${}()'-]+", text) else json.dumps(text) for text in placeholders]
        yield f"      {name}: {values[0] if len(values) == 1 else json.dumps(list(placeholders))}"


def _setting(name: str, value: Any) -> str:
    """A list of one encoding does not mean what the name alone does."""
    return f"[{', '.join(value)}]" if name == "encoding" and isinstance(value, tuple) else _value(value)


def _layout_comment(mapping: DraftMapping) -> str:
    samples = mapping.samples if mapping.structure.is_short and "skip_rows" not in mapping.structure.format else ()
    found = [sample.table.found for sample in samples if "delimiter" not in sample.table.settings]
    separators = {
        "tabs" if each["delimiter"] == "\t" else f'"{each["delimiter"]}"' for each in found if "delimiter" in each
    }
    titles = max((each.get("skip_rows", 0) for each in found), default=0)
    facts = []
    if separators:
        facts.append(f"separated by {' or '.join(sorted(separators))}")
    if titles:
        facts.append(f"up to {phrases.count(titles, 'line')} above the header")
    return f"{', '.join(facts)}; the columns below find the header" if facts else ""


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(
                f"{name if name.isidentifier() else scalar(name)}: {_value(item)}" for name, item in value.items()
            )
            + "}"
        )
    if isinstance(value, WithPlaceholders):
        return scalar(value)
    if isinstance(value, list | tuple):
        return _value(value[0]) if len(value) == 1 else f"[{', '.join(map(_value, value))}]"
    return scalar(value.replace("${", "$${")) if isinstance(value, str) else json.dumps(value)
