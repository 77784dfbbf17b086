"""Takes a file's wrappers off one after another, and gives the streams that a format reads."""

import io
import posixpath
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.extensions import extension_of, has_outer_ending, type_by_extension
from reconciler.formats import FORMATS, FormatOptions
from reconciler.formats.wrappers import signatures
from reconciler.formats.wrappers.archives import TAR, ZIP
from reconciler.formats.wrappers.base import (
    SIGNATURE_SIZE,
    Budget,
    Content,
    Wrapper,
    any_signature,
    chunks_of,
    damage_translated,
    fill,
)
from reconciler.formats.wrappers.compression import COMPRESSIONS
from reconciler.formats.wrappers.keys import Keys, unsigned
from reconciler.formats.wrappers.passwords import WORKBOOK
from reconciler.formats.wrappers.pgp import PGP

WRAPPERS: list[Wrapper] = [PGP, WORKBOOK, *COMPRESSIONS, ZIP, TAR]
"""The first that applies to a stream is taken off. Encryption goes in front, since `compression` can be forced."""
ANY_SIGNATURE = any_signature(wrapper for wrapper in WRAPPERS if wrapper.kind != "encryption")


class Part(NamedTuple):
    """A file's data without its wrappers, or the data of one member of an archive. The stream can seek."""

    stream: BinaryIO
    member: str | None = None
    """In nested archives, the names are joined, as in `inner.zip/a.csv`."""
    unwrapped: bool = False
    """Whether a wrapper was taken off, so that offsets in the stream are not offsets in the file."""
    needs_decrypt: bool = False
    """Whether it was within PGP, or had a password."""

    def start(self) -> bytes:
        return _first_bytes(self.stream, signatures.START_SIZE)


def is_wrapped(start: bytes) -> bool:
    """Whether it is compressed or an archive. Encryption is taken off only for a mapping that has keys."""
    return ANY_SIGNATURE.match(start) is not None


def open_parts(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool], keys: Keys | None = None
) -> Generator[Part, None, None]:
    """Yields a file's parts, ready for their format. Each can be read until the next is asked for.

    Without `options`, a part's name tells its format. `takes` picks the members of every archive by name.
    """
    with closing(unwrap(stream, path, options, takes, keys)) as parts:
        for part in parts:
            format_type = options.type if options else type_by_extension(part.member or path)
            check_signature(part, format_type)
            if part.unwrapped and format_type and (options or FORMATS.find(format_type)).seeks:
                with _naming(part.member), _spooled(part.stream) as copy:
                    yield part._replace(stream=copy)
            else:
                yield part


def check_signature(part: Part, format_type: str | None) -> None:
    """Raises if the part is plainly not in the format that it would be read as."""
    with _naming(part.member):
        signatures.refuse_other_kind(part.start(), format_type)


def unwrap(
    stream: BinaryIO,
    path: str,
    options: FormatOptions | None,
    takes: Callable[[str], bool],
    keys: Keys | None = None,
    *,
    nested: bool = True,
) -> Generator[Part, None, None]:
    """Yields a file's parts, whatever they hold. Unless `nested`, an archive inside another stays closed."""
    yield from _Chain(options, takes, keys, _budget(stream, options), nested).parts_of(stream, path)


def unverified_start(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool], keys: Keys, size: int
) -> bytes | None:
    """Returns the first bytes of a file's first part, without decrypting the rest. They must never become rows.

    Returns None if they cannot be had that way, as from a zip archive within PGP.
    """
    chain = _Chain(options, takes, keys, _budget(stream, options), nested=True, only_start=True)
    with suppress(FileError), closing(chain.parts_of(stream, path)) as parts:
        for part in parts:
            return part.stream.read(size)
    return None


def _budget(stream: BinaryIO, options: FormatOptions | None) -> Budget:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return Budget(limits.most_decompressed(size, options.max_decompressed_size if options else None), size)


class _Layer(NamedTuple):
    """A stream on its way through the chain."""

    stream: BinaryIO
    start: bytes
    name: str
    """The name of the file or member, without the endings of the wrappers that have been taken off."""
    compression: str
    """The `compression` setting. It is `none` once the file or member has been decompressed."""
    member: str | None = None
    depth: int = 0
    needs_decrypt: bool = False
    is_signed: bool = False


@dataclass(frozen=True)
class _Chain:
    options: FormatOptions | None
    takes: Callable[[str], bool]
    keys: Keys | None
    budget: Budget
    nested: bool
    only_start: bool = False

    @property
    def _compression(self) -> str:
        return self.options.compression if self.options else "auto"

    def parts_of(self, stream: BinaryIO, path: str) -> Generator[Part, None, None]:
        yield from self.parts_in(_Layer(stream, _first_bytes(stream, SIGNATURE_SIZE), path, self._compression))

    def parts_in(self, layer: _Layer) -> Iterator[Part]:
        wrapper = next((wrapper for wrapper in WRAPPERS if self._applies(wrapper, layer)), None)
        if wrapper is None:
            self._refuse_unsigned(layer)
            self._refuse_false_archive(layer)
            yield Part(layer.stream, layer.member, layer.depth > 0, layer.needs_decrypt)
            return
        limits.check_wrappers(layer.depth + 1)
        with damage_translated(), ExitStack() as stack:
            stream = stack.enter_context(_spooled(layer.stream)) if wrapper.seeks and layer.depth else layer.stream
            take_off = (self.only_start and wrapper.open_start) or wrapper.open
            contents = stack.enter_context(closing(take_off(stream, self.budget, self.keys)))
            for content in self._selected(contents, layer):
                with content.open() as inside:
                    inner = self._inner_layer(layer, wrapper, content, inside)
                    with _naming(inner.member):
                        yield from self.parts_in(inner)

    def _applies(self, wrapper: Wrapper, layer: _Layer) -> bool:
        if wrapper.kind == "encryption":
            # Its name counts too, since a cut can leave too little of a file to know it by.
            is_named = bool(self.keys) and layer.name.lower().endswith(wrapper.endings) and has_outer_ending(layer.name)
            return bool(self.keys and (is_named or wrapper.matches(layer.start)) and wrapper.confirms(layer.stream))
        if wrapper.kind == "compression" and layer.compression != "auto":
            return wrapper.name == layer.compression and bool(layer.start)
        if not wrapper.matches(layer.start):
            return False
        return wrapper.kind != "archive" or self._may_be_archive(layer)

    def _may_be_archive(self, layer: _Layer) -> bool:
        if self._is_named_as_archive(layer):
            return True
        if layer.member is not None or self.options is None or self.options.is_container:
            return False
        # A workbook is a zip file too. It is taken apart only for a mapping that picks some of its members.
        return not (signatures.kind_of(layer.start) is signatures.OFFICE and self.takes("[Content_Types].xml"))

    def _is_named_as_archive(self, layer: _Layer) -> bool:
        if layer.member is not None and not self.nested:
            return False
        extension = extension_of(layer.name)
        return any(extension in wrapper.endings for wrapper in WRAPPERS if wrapper.kind == "archive")

    def _refuse_unsigned(self, layer: _Layer) -> None:
        if self.keys and self.keys.options.signed_by and not (layer.is_signed or self.only_start):
            raise unsigned(is_encrypted=layer.needs_decrypt)

    def _refuse_false_archive(self, layer: _Layer) -> None:
        if self.options is None and layer.start and self._is_named_as_archive(layer):
            if kind := signatures.kind_of(layer.start):
                raise FileError(f"it is {kind.name}, and not a zip or tar archive.", kind.remedy)
            raise FileError(
                "it is not a zip or tar archive, whatever its name says.", "Ask for it again, or set format."
            )

    def _selected(self, contents: Iterator[Content], layer: _Layer) -> Iterator[Content]:
        names: list[str] = []
        is_any_taken = False
        for content in contents:
            if content.member is not None:
                names.append(content.member)
                self.budget.count_member()
                steps = [step for step in content.member.split("/") if step not in ("", ".", "..")]
                if "__MACOSX" in steps or not self.takes("/".join(steps)):
                    continue
            is_any_taken = True
            yield content
        if not is_any_taken:
            self._refuse_unsigned(layer)
        if names and not is_any_taken:
            raise FileError(
                "no member of the archive is selected.", f"It has {phrases.listed(names)}.", setting=("members",)
            )

    def _inner_layer(self, outer: _Layer, wrapper: Wrapper, content: Content, stream: BinaryIO) -> _Layer:
        inner = outer._replace(
            stream=stream,
            start=_first_bytes(stream, SIGNATURE_SIZE),
            depth=outer.depth + 1,
            needs_decrypt=outer.needs_decrypt or content.has_password or wrapper.kind == "encryption",
            is_signed=outer.is_signed or content.is_signed,
        )
        if content.member is not None:
            name = content.member.removeprefix("./")
            member = name if outer.member is None else f"{outer.member}/{name}"
            return inner._replace(name=name, compression="auto", member=member)
        stem, ending = posixpath.splitext(outer.name)
        inner = inner._replace(name=stem if ending.lower() in wrapper.endings else outer.name)
        if wrapper.kind == "compression":
            return inner._replace(compression="none")
        # What is encrypted may be compressed, whether or not the result was compressed again.
        return inner._replace(compression="auto") if self._compression == "auto" else inner


@contextmanager
def _spooled(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Copies a stream to a temporary file that has no name."""
    with tempfile.TemporaryFile() as copy:
        fill(copy, chunks_of(stream))
        yield copy


def _first_bytes(stream: BinaryIO, size: int) -> bytes:
    start = stream.read(size)
    stream.seek(0)
    return start


@contextmanager
def _naming(member: str | None) -> Iterator[None]:
    """Makes a fault name the innermost member that it is in."""
    try:
        yield
    except FileError as error:
        error.part = error.part or member
        raise
