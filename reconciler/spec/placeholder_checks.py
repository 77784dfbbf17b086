"""Finds, before anything runs, the placeholders that could never have a value."""

from collections.abc import Iterator
from datetime import UTC, datetime

from reconciler.placeholders import DATES_EXAMPLE, Placeholder, PlaceholderError, Template
from reconciler.spec.calendar import CalendarEvaluator
from reconciler.spec.documents import Key, Places, undeclared
from reconciler.spec.item_lists import ItemList
from reconciler.spec.models import Mapping, Spec
from reconciler.spec.scope import Scope, index_of


def templates_of(mapping: Mapping) -> Iterator[tuple[Key, Template]]:
    places: list[tuple[Key, Template | None]] = [
        *((("files",), template) for template in mapping.files),
        *(
            ((*output.place, "columns", name, "value"), column.value)
            for output in mapping.outputs
            for name, column in output.columns.items()
        ),
        *(
            (("tables", table, "checks", *key), template)
            for table, own in mapping.tables.items()
            if own.checks
            for key, template in own.checks.templates.items()
        ),
        *(
            (("checks", *key), template)
            for key, template in (mapping.checks.templates if mapping.checks else {}).items()
        ),
        *(((name,), getattr(mapping, name)) for name in ("version_of", "ready_marker", "success_dir", "error_dir")),
        (("after", "move_to"), mapping.after.move_to if mapping.after else None),
        *mapping.delivery_templates,
    ]
    return ((key, template) for key, template in places if template)


def lists_used_by(mapping: Mapping) -> list[str]:
    templates = (template for variant in mapping.variants for _, template in templates_of(variant))
    placeholders = (placeholder for template in templates for placeholder in template.placeholders)
    names = {str(placeholder.arguments[0]) for placeholder in placeholders if placeholder.name == "LOOKUP"}
    return sorted(names | {mapping.items} if isinstance(mapping.items, str) else names)


def check_placeholders(spec: Spec, places: Places) -> None:
    now = datetime.now(UTC)
    scope = Scope(CalendarEvaluator(now), date=(now, ""))
    lists: dict[Key, ItemList] = {("lists", name): items for name, items in spec.lists.items()}
    for name, mapping in spec.mappings.items():
        if isinstance(mapping.items, str):
            if mapping.items not in spec.lists:
                places.report(("mappings", name, "items"), undeclared("list", mapping.items, spec.lists))
        elif mapping.items:
            lists["mappings", name, "items"] = mapping.items
        if mapping.items and not any("ITEM" in template.names for _, template in templates_of(mapping)):
            places.report(("mappings", name, "items"), "nothing uses these. Put ${ITEM} in files.")
        for key, template in templates_of(mapping):
            try:
                for placeholder in template.placeholders:
                    _check(placeholder, key == ("files",), mapping, spec, scope)
                if key == ("ready_marker",):
                    _check_beside(template, "a marker", ".done")
                if "checks" in key and key[-1] in ("checksum_file", "file"):
                    _check_beside(template, "a sidecar", ".ctl" if key[-1] == "file" else ".sha256")
                if key == ("files",) and all(_is_literal(p) for p in template.placeholders if p.name == "DATE_ITEM"):
                    next(scope.for_each(template, [""]), None)
            except PlaceholderError as error:
                places.report(("mappings", name, *key), str(error))
    for place, items in lists.items():
        if items.target and items.target not in spec.targets:
            places.report(place, f'there is no target "{items.target}" for the query.')
        if items.root:
            from reconciler.formats.json.paths import find_records

            try:
                find_records({}, items.root)
            except ValueError as error:
                places.report((*place, "root"), str(error))


def _check_beside(template: Template, noun: str, ending: str) -> None:
    if any(p.name in ("PATH", "DIRECTORY") and not p.calls for p in template.parts if not isinstance(p, str)):
        raise PlaceholderError(
            f"{noun} is looked for beside its file, so leave the folder out, as in ${{FILE}}{ending}."
        )
    if not any(character.isalnum() for part in template.parts if isinstance(part, str) for character in part):
        example = f"${{FILE?remove_ending('.csv')}}{ending}"
        raise PlaceholderError(f"{noun} is told from the files by its fixed text, as in {example}.")


def _is_literal(placeholder: Placeholder) -> bool:
    return all(isinstance(argument, str) for argument in placeholder.arguments)


def _check(placeholder: Placeholder, in_files: bool, mapping: Mapping, spec: Spec, scope: Scope) -> None:
    name, arguments, _ = placeholder
    if in_files and name in ("FILE", "PATH", "DIRECTORY"):
        raise PlaceholderError(f"${{{name}}} differs from file to file, so it cannot be used here.")
    if name == "ITEM" and (mapping.items is None or not any("ITEM" in files.names for files in mapping.files)):
        raise PlaceholderError("${ITEM} needs the mapping to have items, and files to use them.")
    windows = (
        p for files in mapping.files for p in files.placeholders if p.name == "DATE_ITEM" and len(p.arguments) == 5
    )
    if name == "DATE_ITEM" and not any(windows):
        raise PlaceholderError(f"files must give the dates, as in {DATES_EXAMPLE}.")
    if name == "LOOKUP":
        if not isinstance(arguments[0], str):
            raise PlaceholderError("the first argument of LOOKUP is the name of a list, in quotes.")
        if arguments[0] not in spec.lists:
            raise PlaceholderError(undeclared("list", arguments[0], spec.lists))
        index_of((), [argument if isinstance(argument, str) else "1" for argument in arguments[2:]])
    if name in ("TIME", "DATE_ITEM") and _is_literal(placeholder):
        # Whether ?match and ?split succeed can depend on the day.
        is_steady = not any(call.function in ("match", "split") for call in placeholder.calls)
        (placeholder if is_steady else placeholder._replace(calls=())).fill(scope)
