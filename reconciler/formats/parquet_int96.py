"""The INT96 timestamps of Spark and Hive: eight bytes of nanoseconds into a day, and four of the Julian day.

Arrow has no unit that reads them all. Nanoseconds wrap around outside 1677-2262. Coarser units cut digits, and misread
the negative nanoseconds that some writers use before 1970. So Arrow is asked for the bytes.
"""

import io
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from reconciler.formats.typed_cells import as_text

_JULIAN_DAY_OF_1970 = 2_440_588
# A SchemaElement in Thrift's compact form: the type, perhaps a length, and then the repetition and the name's tag.
_INT96 = re.compile(rb"\x15\x06(?:\x25|\x15[\x80-\xff]*[\x00-\x7f]\x15)(?=[\x00\x02\x04]\x18)")
_TWELVE_BYTES = b"\x15\x0e\x15\x18\x15"


def with_int96_as_bytes(metadata: pyarrow.parquet.FileMetaData) -> pyarrow.parquet.FileMetaData:
    """Declares them FIXED_LEN_BYTE_ARRAY(12), whose pages are encoded alike."""
    if not (count := _count(metadata)):
        return metadata
    metadata.write_metadata_file(written := io.BytesIO())
    # The schema comes first in the footer, so the count keeps what follows it from being changed.
    footer = _INT96.sub(_TWELVE_BYTES, written.getvalue()[4:-8], count)
    changed = pyarrow.parquet.read_metadata(io.BytesIO(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"))
    if _count(changed):
        raise ValueError("an INT96 column is declared in an unknown way")
    return changed


def _count(metadata: pyarrow.parquet.FileMetaData) -> int:
    return sum(column.physical_type == "INT96" for column in metadata.schema)


def int96_as_text(values: pa.Array) -> pa.Array:
    """Spelled as `as_text` spells nanoseconds."""
    nanoseconds = pc.binary_slice(values, 0, 8).view(pa.int64())
    days = pc.subtract(pc.binary_slice(values, 8, 12).view(pa.int32()).cast(pa.int64()), _JULIAN_DAY_OF_1970)
    whole = pc.round_to_multiple(nanoseconds, 10**9, round_mode="down")
    seconds = pc.add(pc.multiply(days, 86_400), pc.divide(whole, 10**9))
    fraction = pc.ascii_lpad(pc.subtract(nanoseconds, whole).cast(pa.string()), 9, "0")
    return pc.binary_join_element_wise(
        as_text(seconds.view(pa.timestamp("s"))), pc.replace_substring_regex(fraction, "000$", ""), "."
    )
