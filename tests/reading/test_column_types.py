import pytest

from reconciler.column_types import PLAIN_TYPES, ColumnType


@pytest.mark.parametrize("spelling", [*PLAIN_TYPES, "decimal(12,2)", "character varying(9)"])
def test_a_type_keeps_its_spelling(spelling):
    assert str(ColumnType.parse(spelling)) == spelling


@pytest.mark.parametrize(
    ("old", "new", "widens"),
    [
        ("date", "text", True),
        ("integer", "float", True),
        ("integer", "decimal(21,2)", True),
        ("integer", "decimal(20,2)", False),
        ("decimal(5,2)", "decimal(6,3)", True),
        ("decimal(5,2)", "decimal(5,3)", False),
        ("decimal(5,2)", "decimal(9,1)", False),
        ("decimal(5,0)", "integer", False),
        ("float", "decimal(38,9)", False),
    ],
)
def test_a_type_widens_only_to_one_that_holds_its_values(old, new, widens):
    assert ColumnType.parse(old).widens_to(ColumnType.parse(new)) is widens
