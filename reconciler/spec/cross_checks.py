"""The checks that need more than one setting: between mappings, sources and targets."""

from typing import Any

from reconciler.placeholders import DATES_EXAMPLE, Template, filled
from reconciler.spec.documents import Places, undeclared
from reconciler.spec.expect_checks import check_calendars
from reconciler.spec.expressions import check_expressions
from reconciler.spec.models import Mapping, Output, Spec
from reconciler.spec.placeholder_checks import check_placeholders
from reconciler.spec.private_checks import check_private_columns
from reconciler.spec.project import Project
from reconciler.spec.rename_checks import check_renamed_columns
from reconciler.spec.table_checks import check_own_tables
from reconciler.targets import DeliveredTable, TargetOptions

_RESERVED_TABLES = ("_reconciler", "sqlite_")


def check_project(project: Project) -> None:
    check_own_tables(project)
    check_private_columns(project)
    check_renamed_columns(project)
    _check_tables(project)
    for check in (_check_formats, check_placeholders, check_expressions, check_calendars, _check_sources):
        check(project.spec, project.places)
    _check_targets(project)
    _check_receipts(project.spec, project.places)
    _check_webhooks(project)


def _check_receipts(spec: Spec, places: Places) -> None:
    for name, target in spec.targets.items():
        if (wanted := target.receipts_target) is None:
            continue
        if (keeper := spec.targets.get(wanted)) is None:
            places.report(("targets", name, "receipts"), undeclared("target", wanted, spec.targets))
        elif not keeper.capabilities.keeps_records:
            message = f'receipts needs a SQL database, and "{wanted}" is a target of type {keeper.type}.'
            places.report(("targets", name, "receipts"), message)


def _check_webhooks(project: Project) -> None:
    for name, webhook in project.spec.notify.items():
        if unknown := project.unknown_label(webhook.only):
            project.places.report(("notify", name, "only"), unknown)


def check_references(document: dict[str, Any], places: Places) -> None:
    mappings = document.get("mappings", {})
    for name, mapping in mappings.items():
        if not isinstance(mapping, dict):
            continue
        for kind in ("source", "target"):
            known, wanted = list(document.get(f"{kind}s", ())), mapping.get(kind)
            if isinstance(wanted, str) and wanted not in known:
                places.report(("mappings", name, kind), undeclared(kind, wanted, known))


def _check_sources(spec: Spec, places: Places) -> None:
    for name, mapping in spec.mappings.items():
        source, key = spec.sources.get(mapping.source), ("mappings", name)
        if source is None:
            continue
        if mapping.watch and not source.is_local:
            places.report((*key, "watch"), f"a source of type {source.type} cannot be watched. Set schedule.")
        if mapping.after and not source.can_remove:
            places.report((*key, "after"), f"a source of type {source.type} cannot remove files.")
        if not source.can_list and any(
            "*" in (text.partition("?")[0] if source.has_queries else text)
            for text in map(Template.sample, mapping.files)
        ):
            message = (
                f"a source of type {source.type} cannot list, so name each file. "
                f"Items and dates can make the names, as in ${{{DATES_EXAMPLE}}}.csv."
            )
            places.report((*key, "files"), message)


def _check_targets(project: Project) -> None:
    spec, places = project.spec, project.places
    for name, mapping in spec.mappings.items():
        target, key = spec.targets.get(mapping.target), ("mappings", name)
        if target is None:
            continue
        kind = f"a target of type {target.type}"
        own = ((*output.place, setting) for output in mapping.outputs for setting in mapping.own_delivery_of(output))
        for place in (*((setting,) for setting in mapping.delivery), *own):
            if place[-1] not in target.mapping_options.model_fields:
                places.report((*key, *place), f"this does not apply to {kind}.")
        if mapping.is_raw and not target.capabilities.takes_raw:
            places.report((*key, "format"), f"{kind} takes rows, not raw files.")
        elif mapping.is_raw and mapping.asks_for_rows:
            places.report((*key, "format"), "a raw file has no rows, so it takes no columns, where or write_as.")
        if mapping.is_raw and mapping.decrypt:
            message = "a raw file is copied as it is, and never decrypted. To deliver its rows, set format."
            places.report((*key, "decrypt"), message)
        if mapping.mode == "merge" and not target.capabilities.is_database:
            places.report((*key, "mode"), f"merge needs a SQL database, Delta Lake or Iceberg, not {kind}.")
        if mapping.existing == "adopt" and not (target.capabilities.is_database and target.capabilities.can_adopt):
            places.report((*key, "existing"), f"adopt needs a SQL database, not {kind}.")
        elif mapping.existing == "adopt" and mapping.mode == "merge":
            message = "merge rewrites its table, so it cannot adopt yours. Merge into another, and copy from that."
            places.report((*key, "existing"), message)
        if mapping.on_missing == "delete" and not target.capabilities.can_take_back:
            places.report((*key, "on_missing"), f"{kind} cannot take anything back.")
        for overrides in project.file_overrides(name):
            mapping = mapping.overridden(overrides.example().keys)
        _check_delivery(target, mapping, key, places)


def _check_delivery(target: TargetOptions, mapping: Mapping, key: tuple[str, ...], places: Places) -> None:
    tables = []
    for output in mapping.outputs:
        delivery = mapping.delivery_of(output)
        try:
            target.check_delivery(filled(delivery, Template.sample), output.types)
            tables.append(DeliveredTable(output.table or "", filled(delivery, repr), output.types))
        except ValueError as error:
            private = (name for name in output.private_columns if f'"{name}"' in str(error))
            hints = (f' With load: false or mask, the target never gets the values of "{name}".' for name in private)
            places.report((*key, *output.place), "".join((str(error), *hints)))
    try:
        target.check_tables(tables)
    except ValueError as error:
        places.report((*key, "tables"), str(error))


def _check_formats(spec: Spec, places: Places) -> None:
    """Where the format goes by extension, these faults show when a file is read."""
    for name, mapping in spec.mappings.items():
        options, key = mapping.format, ("mappings", name)
        for output in mapping.outputs:
            if not (checks := output.checks):
                continue
            if options and checks.reads_text and options.text_encoding is None:
                message = f"min_lines, first_line_contains and contains are made on text, which {options.type} is not."
                places.report((*key, *output.place, "checks"), message)
            for setting, message in checks.problems(output.columns, options):
                places.report((*key, *output.place, "checks", setting), message)
        for output, column, declared in ((o, *each) for o in mapping.outputs for each in o.columns.items()):
            try:
                if options and declared.path:
                    options.check_path(declared.path)
                if options and declared.is_read:
                    options.check_place(declared.place)
                elif declared.at:
                    raise ValueError("at is for a column that is read from a file in the format fixed.")
                if options and declared.cell:
                    options.model_copy(update=output.format).check_cell(declared.cell)
            except ValueError as error:
                places.report((*key, *output.place, "columns", column), str(error))


def _check_tables(project: Project) -> None:
    """Mappings may share a table if they agree on what it is."""
    places = project.places
    databases: dict[str, str] = {}
    for name, target in project.spec.targets.items():
        if (first := databases.setdefault(target.address(project.folder), name)) != name:
            places.report(("targets", name), f'this is the same place as the target "{first}". Use that one.')
    adopters: dict[str, str] = {}
    sharers: dict[tuple[str, str], list[tuple[str, str, Output]]] = {}
    for name, mapping in project.spec.mappings.items():
        for former in mapping.renamed_from:
            if former in project.spec.mappings or adopters.setdefault(former, name) != name:
                message = f'"{former}" is still declared, or adopted by another mapping.'
                places.report(("mappings", name, "renamed_from"), message)
        for table, output in project.outputs_of(name).items():
            key = ("mappings", name, *output.place)
            if table.lower().startswith(_RESERVED_TABLES):
                message = f"a table's name cannot start with {' or '.join(_RESERVED_TABLES)}."
                places.report(key if output.place else (*key, "table"), message)
            for other, spelled, theirs in sharers.setdefault((mapping.target, table.lower()), []):
                if spelled != table or theirs.merge != output.merge:
                    places.report(
                        key, f'it shares a table with "{other}", so table, key and order_by must be the same.'
                    )
                _check_shared(output, theirs, other, key, places)
            sharers[mapping.target, table.lower()].append((name, table, output))


def _check_shared(output: Output, theirs: Output, other: str, key: tuple[str, ...], places: Places) -> None:
    for setting in ("partition_by", "parent"):
        if getattr(theirs, setting) != getattr(output, setting):
            places.report(key, f'it shares a table with "{other}", so {setting} must be the same.')
    types = {column.lower(): declared.type for column, declared in theirs.table_columns.items()}
    for column, declared in output.table_columns.items():
        if types.get(column.lower(), declared.type) != declared.type:
            message = f'"{other}" declares this column of the same table as {types[column.lower()]}.'
            places.report((*key, "columns", column), message)
