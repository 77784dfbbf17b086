"""Postgres ties a view to the table under it, and will not change that. So users' views step aside and come back."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from reconciler.errors import TargetError
from reconciler.targets.sql.database import Database

_DEPENDENTS = """
WITH RECURSIVE uses AS (
    SELECT DISTINCT r.ev_class AS viewer, d.refobjid AS viewed, d.refobjsubid AS position
    FROM pg_depend AS d JOIN pg_rewrite AS r ON r.oid = d.objid
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass
        AND r.rulename = '_RETURN' AND r.ev_class <> d.refobjid
), found AS (
    SELECT viewer, 1 AS depth FROM uses LEFT JOIN pg_attribute ON attrelid = viewed AND attnum = position
    WHERE viewed IN (to_regclass(?), to_regclass(?)) AND (? OR attname::text = ANY(?::text[]))
    UNION SELECT uses.viewer, depth + 1 FROM uses JOIN found ON viewed = found.viewer WHERE depth < 100
)
SELECT c.oid::regclass::text,
    c.relkind = 'v' AND NOT c.relhastriggers
        AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN')
        AND NOT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid),
    concat('CREATE VIEW ', c.oid::regclass, ' WITH (' || array_to_string(c.reloptions, ', ') || ')',
        ' AS ', pg_get_viewdef(c.oid))
FROM (SELECT viewer, max(depth) AS depth FROM found GROUP BY viewer) AS f JOIN pg_class AS c ON c.oid = viewer
WHERE c.oid IS DISTINCT FROM to_regclass(?) ORDER BY depth, c.oid
"""

_GRANTS = """
SELECT privilege_type, columns, c.oid::regclass::text,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, is_grantable
FROM pg_class AS c, LATERAL (
    SELECT '', c.relacl UNION ALL
    SELECT '(' || quote_ident(attname) || ')', attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
) AS lists (columns, list), aclexplode(list)
WHERE c.oid = to_regclass(?) AND grantee <> c.relowner
"""

_OWNER_AND_COMMENTS = """
WITH c AS (SELECT oid, oid::regclass::text AS name, relowner FROM pg_class WHERE oid = to_regclass(?))
SELECT concat('COMMENT ON ', CASE objsubid WHEN 0 THEN 'VIEW ' ELSE 'COLUMN ' END, name,
    '.' || quote_ident(attname), ' IS ', quote_literal(description))
FROM c JOIN pg_description ON objoid = c.oid AND classoid = 'pg_class'::regclass
    LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum = objsubid
UNION ALL SELECT concat('ALTER VIEW ', name, ' OWNER TO ', relowner::regrole) FROM c
"""

_Grant = tuple[str, str, str, str, bool]
_BY_HAND = "Drop it, apply, and create it again."


@contextmanager
def views_set_aside(database: Database, name: str, rows_table: str, columns: Collection[str] | None) -> Iterator[None]:
    """They keep their options, owners, grants and comments. Whatever then has the table's name gets its grants."""
    table, spelled = database.dialect.quote(name), [database.dialect.spelling(column) for column in columns or ()]
    views = list(
        database.query(_DEPENDENTS, [table, database.dialect.quote(rows_table), columns is None, spelled, table])
    )
    statements, grants = {}, {table: _grants(database, table)}
    for view, is_plain, definition in views:
        if not is_plain:
            cause = f"{view} depends on it, and is materialized or has a trigger, a rule or a default"
            raise TargetError(f'"{name}" cannot be changed: {cause}.', _BY_HAND)
        statements[view] = [definition, *(text for (text,) in database.query(_OWNER_AND_COMMENTS, [view]))]
        grants[view] = _grants(database, view)
    if columns is None and list(
        database.query(
            "SELECT FROM pg_class WHERE oid = to_regclass(?) AND relrowsecurity", [database.dialect.quote(rows_table)]
        )
    ):
        remedy = "Turn it off for this apply, and then check who may read what."
        raise TargetError(f'"{name}" has row-level security, which a view in its place would pass by.', remedy)
    if statements:
        database.execute(f"DROP VIEW {', '.join(statements)}")
    yield
    for view, texts in statements.items():
        try:
            for text in texts:
                database.execute(text)
        except TargetError as error:
            message = f'"{name}" is as it was, since the view {view} would not survive the change: {error.message}'
            raise TargetError(message, _BY_HAND) from error
    for relation, wanted in grants.items():
        _restore(database, relation, wanted)


def _grants(database: Database, relation: str) -> set[_Grant]:
    return set(database.query(_GRANTS, [relation]))


def _restore(database: Database, relation: str, wanted: set[_Grant]) -> None:
    """Default privileges may have given a new view more than the old one had."""
    for privilege, columns, name, grantee, _ in _grants(database, relation) - wanted:
        database.execute(f"REVOKE {privilege} {columns} ON {name} FROM {grantee}")
    for privilege, columns, name, grantee, passes_on in wanted - _grants(database, relation):
        option = " WITH GRANT OPTION" if passes_on else ""
        database.execute(f"GRANT {privilege} {columns} ON {name} TO {grantee}{option}")
