"""Unwraps a file into the streams that a format reads: its content, or its archive's members."""

import io
import re
from collections.abc import Callable, Generator
from typing import BinaryIO, NamedTuple, cast

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.extensions import ARCHIVE_EXTENSIONS, extension_of, type_by_extension
from reconciler.formats import FormatOptions, signatures
from reconciler.formats.archives import tar_members, zip_members
from reconciler.formats.compression import SIGNATURES, Budget, Guarded, damage_translated, decompressed

_WRAPPED = re.compile(b"|".join([b"PK\3\4", *(signature.pattern for signature in SIGNATURES.values())]))


class Part(NamedTuple):
    """A file's decompressed content, or that of one member of an archive."""

    stream: BinaryIO
    member: str | None = None
    unwrapped: bool = False

    def start(self) -> bytes:
        start = self.stream.read(signatures.START_SIZE)
        self.stream.seek(0)
        return start


def is_wrapped(start: bytes) -> bool:
    return bool(_WRAPPED.match(start)) or start[257:262] == b"ustar"


def parts_of(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool]
) -> Generator[Part, None, None]:
    """Each part can be read until the next is asked for. `takes` picks members by name.

    Raises if a part is plainly not in the format that it would be read as.
    """
    for part in unchecked_parts_of(stream, path, options, takes):
        try:
            format_type = options.type if options else type_by_extension(part.member or path)
            signatures.refuse_other_kind(part.start(), format_type)
        except FileError as error:
            error.part = part.member
            raise
        yield part


def unchecked_parts_of(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool]
) -> Generator[Part, None, None]:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    budget = Budget(limits.most_decompressed(size, options.max_decompressed_size if options else None), size)
    inner = decompressed(stream, options.compression if options else "auto", budget)
    start = inner.read(512)
    inner.seek(0)
    may_be_archive = extension_of(path) in ARCHIVE_EXTENSIONS
    # A workbook is a zip file too. It is taken apart only for a mapping that picks some of its members.
    if not may_be_archive and options is not None and options.type != "excel":
        is_office = start.startswith(b"PK") and signatures.kind_of(start) is signatures.OFFICE
        may_be_archive = not (is_office and takes("[Content_Types].xml"))
    if may_be_archive and start.startswith((b"PK\3\4", b"PK\5\6")):
        members = zip_members(inner, budget)
    elif may_be_archive and start[257:262] == b"ustar":
        members = tar_members(inner, budget)
    elif start and extension_of(path) in ARCHIVE_EXTENSIONS and options is None:
        if kind := signatures.kind_of(start):
            raise FileError(f"it is {kind.name}, and not a zip or tar archive.", kind.remedy)
        raise FileError("it is not a zip or tar archive, whatever its name says.", "Ask for it again, or set format.")
    else:
        yield Part(inner, unwrapped=inner is not stream)
        return

    names: list[str] = []
    taken = False
    with damage_translated():
        for name, open_member in members:
            names.append(name)
            limits.check_members(len(names))
            steps = [step for step in name.split("/") if step not in ("", ".", "..")]
            if "__MACOSX" not in steps and takes("/".join(steps)):
                taken = True
                with open_member() as content:
                    member = cast(BinaryIO, Guarded(content, None))
                    yield Part(decompressed(member, "auto", budget), name.removeprefix("./"), unwrapped=True)
    if names and not taken:
        raise FileError(
            "no member of the archive is selected.", f"It has {phrases.listed(names)}.", setting=("members",)
        )
