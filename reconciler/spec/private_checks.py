"""Refuses the settings that need what `load: false` or `mask` keeps out, or that would give it away."""

from reconciler.model import SECTION
from reconciler.spec.documents import Problems
from reconciler.spec.models import Mapping, Output
from reconciler.spec.project import Project


def check_private_columns(project: Project) -> None:
    for name, mapping in project.spec.mappings.items():
        for table, output in project.outputs_of(name).items():
            if output.private_columns:
                for key, message in _of_output(mapping, output):
                    project.places.report(("mappings", name, *output.place, *key), message)
                for key, message in _of_sharers(project, name, table):
                    project.places.report(("mappings", *key), message)


def _of_output(mapping: Mapping, output: Output) -> Problems:
    for name, column in output.private_columns.items():
        if column.mask and not mapping.key_of_masks:
            yield ("columns", name), "mask needs the mapping's mask_key, a secret such as ${env.MASK_KEY}."
        if output.key and name in output.order_by:
            yield ("order_by",), f'the table needs the values of "{name}" to order its rows, so they have to load.'
        if name in output.key and not column.load:
            yield ("key",), f'the table needs "{name}" to merge its rows. Set mask: hash in place of load: false.'
        if column.cell == SECTION or (output.unpivot and name == output.unpivot.names_to):
            yield ("columns", name), "messages name a file's columns and sections, so these cannot be kept out."


def _of_sharers(project: Project, name: str, table: str) -> Problems:
    """One mapping must not load into a table what another keeps out of it."""
    mapping, output = project.spec.mappings[name], project.outputs_of(name)[table]
    for other_name, other in project.spec.mappings.items():
        theirs = project.outputs_of(other_name).get(table)
        if other_name == name or other.target != mapping.target or theirs is None:
            continue
        declared = {column.lower(): own for column, own in theirs.columns.items()}
        for column, own in output.private_columns.items():
            same = declared.get(column.lower())
            if (same.load, same.mask) != (own.load, own.mask) if same else theirs.adds_columns:
                setting = "mask: hash" if own.mask else "load: false"
                message = f'"{name}" declares "{column}" of the same table with {setting}, so this has to as well.'
                yield (other_name, *theirs.place, "columns"), message
            elif same and own.mask and other.mask_key != mapping.mask_key:
                yield (other_name, "mask_key"), f'it shares a masked column with "{name}", so this must be the same.'
