"""The options of Parquet, apart from its reader so that a plan need not import Arrow."""

from typing import ClassVar, Literal

from reconciler.formats import Format, FormatOptions
from reconciler.formats.options import Flattening


class ParquetOptions(Flattening, FormatOptions):
    type: Literal["parquet"]

    seeks: ClassVar[bool] = True
    shows_its_end: ClassVar[bool] = True

    def open(self) -> Format:
        from reconciler.formats.parquet.reader import Parquet

        return Parquet(self)
