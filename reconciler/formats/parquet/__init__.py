"""The options of Parquet, apart from its reader so that a plan need not import Arrow."""

from typing import ClassVar, Literal

from reconciler.formats import FormatOptions
from reconciler.formats.options import Flattening


class ParquetOptions(Flattening, FormatOptions):
    type: Literal["parquet"]

    reader_class: ClassVar[str] = "reconciler.formats.parquet.reader:Parquet"
    seeks: ClassVar[bool] = True
    shows_its_end: ClassVar[bool] = True
