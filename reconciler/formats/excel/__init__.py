"""Spreadsheets: xlsx, xlsm, xlsb, xls and ods."""

from typing import ClassVar, Literal

from pydantic import field_validator

from reconciler.formats import FormatOptions
from reconciler.formats.options import TableOptions
from reconciler.options import Name, OneOrMany, require_extra


class ExcelOptions(TableOptions, FormatOptions):
    type: Literal["excel"]
    sheet: OneOrMany[Name] = ()
    """A sheet's name, a list of names, or `*` for all. Default: the only one with anything in it."""
    merged_cells: Literal["first", "fill"] = "first"
    """A merged range has its value in its first cell alone, or in all of them."""
    formulas: Literal["cached", "recalculate"] = "cached"
    """A formula gives the value that was saved with it, or is worked out afresh."""

    reader_class: ClassVar[str] = "reconciler.formats.excel.reader:Excel"
    is_container: ClassVar[bool] = True
    shows_its_end: ClassVar[bool] = True

    @field_validator("formulas")
    @classmethod
    def _can_recalculate(cls, formulas: str) -> str:
        if formulas == "recalculate":
            require_extra("formulas", "formualizer")
        return formulas
