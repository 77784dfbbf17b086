"""Checks the `renamed_from` of columns."""

from reconciler.model import LINEAGE, PARENT_ROW, ROW
from reconciler.spec.project import Project


def check_renamed_columns(project: Project) -> None:
    """A former name must have one successor, and be out of use in every mapping of the table."""
    mappings, successors = project.spec.mappings, dict[tuple[str, str, str], str]()
    for name, mapping in mappings.items():
        for table, output in project.outputs_of(name).items():
            for new, old in ((new, old) for new, column in output.columns.items() for old in column.renamed_from):
                key = ("mappings", name, *output.place, "columns", new, "renamed_from")
                sharers = (
                    project.outputs_of(n).get(table) for n, own in mappings.items() if own.target == mapping.target
                )
                in_use = {column.lower() for own in sharers if own for column in own.table_columns}
                if mapping.existing == "adopt":
                    project.places.report(key, "an adopted table is yours to alter. Rename it there, and use from.")
                elif old.lower() in (*in_use, *LINEAGE, ROW, PARENT_ROW):
                    project.places.report(key, f'"{old}" is still a column of the table "{table}".')
                elif (first := successors.setdefault((mapping.target, table, old.lower()), new)) != new:
                    project.places.report(key, f'"{old}" is renamed to "{first}" already.')
