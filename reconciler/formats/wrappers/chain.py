"""Takes a file's wrappers off one after another, and gives the streams that a format reads."""

import io
import posixpath
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.extensions import extension_of, type_by_extension
from reconciler.formats import FORMATS, FormatOptions
from reconciler.formats.wrappers import signatures
from reconciler.formats.wrappers.archives import TAR, ZIP
from reconciler.formats.wrappers.base import (
    CHUNK,
    START_SIZE,
    Budget,
    Content,
    Wrapper,
    any_signature,
    damage_translated,
)
from reconciler.formats.wrappers.compression import COMPRESSIONS

WRAPPERS: list[Wrapper] = [*COMPRESSIONS, ZIP, TAR]
"""The first that applies to a stream is taken off. Encryption goes in front, since `compression` can be forced."""
ANY_SIGNATURE = any_signature(WRAPPERS)


class Part(NamedTuple):
    """A file's data without its wrappers, or the data of one member of an archive. The stream can seek."""

    stream: BinaryIO
    member: str | None = None
    """In nested archives, the names are joined, as in `inner.zip/a.csv`."""
    unwrapped: bool = False
    """Whether a wrapper was taken off, so that offsets in the stream are not offsets in the file."""

    def start(self) -> bytes:
        return _first_bytes(self.stream, signatures.START_SIZE)


def is_wrapped(start: bytes) -> bool:
    return ANY_SIGNATURE.match(start) is not None


def open_parts(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool]
) -> Generator[Part, None, None]:
    """Yields a file's parts, ready for their format. Each can be read until the next is asked for.

    Without `options`, a part's name tells its format. `takes` picks the members of every archive by name.
    """
    with closing(unwrap(stream, path, options, takes)) as parts:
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
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool], *, nested: bool = True
) -> Generator[Part, None, None]:
    """Yields a file's parts, whatever they hold. Unless `nested`, an archive inside another stays closed."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    budget = Budget(limits.most_decompressed(size, options.max_decompressed_size if options else None), size)
    layer = _Layer(stream, _first_bytes(stream, START_SIZE), path, options.compression if options else "auto")
    yield from _Chain(options, takes, budget, nested).parts_in(layer)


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


@dataclass(frozen=True)
class _Chain:
    options: FormatOptions | None
    takes: Callable[[str], bool]
    budget: Budget
    nested: bool

    def parts_in(self, layer: _Layer) -> Iterator[Part]:
        wrapper = next((wrapper for wrapper in WRAPPERS if self._applies(wrapper, layer)), None)
        if wrapper is None:
            self._refuse_false_archive(layer)
            yield Part(layer.stream, layer.member, unwrapped=layer.depth > 0)
            return
        limits.check_wrappers(layer.depth + 1)
        with damage_translated(), ExitStack() as stack:
            stream = stack.enter_context(_spooled(layer.stream)) if wrapper.seeks and layer.depth else layer.stream
            contents = stack.enter_context(closing(wrapper.open(stream, self.budget)))
            for content in self._selected(contents):
                with self._opened(content) as inside:
                    inner = _inner_layer(layer, wrapper, content, inside)
                    with _naming(inner.member):
                        yield from self.parts_in(inner)

    def _applies(self, wrapper: Wrapper, layer: _Layer) -> bool:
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

    def _refuse_false_archive(self, layer: _Layer) -> None:
        if self.options is None and layer.start and self._is_named_as_archive(layer):
            if kind := signatures.kind_of(layer.start):
                raise FileError(f"it is {kind.name}, and not a zip or tar archive.", kind.remedy)
            raise FileError(
                "it is not a zip or tar archive, whatever its name says.", "Ask for it again, or set format."
            )

    def _selected(self, contents: Iterator[Content]) -> Iterator[Content]:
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
        if names and not is_any_taken:
            raise FileError(
                "no member of the archive is selected.", f"It has {phrases.listed(names)}.", setting=("members",)
            )

    @contextmanager
    def _opened(self, content: Content) -> Iterator[BinaryIO]:
        """Gives a stream that can seek, because signature tests, checks and second passes all go back to the start."""
        with ExitStack() as stack:
            with content.open() as stream:
                if stream.seekable():
                    yield stream
                    return
                copy = stack.enter_context(_spooled(stream, self.budget))
            yield copy


def _inner_layer(outer: _Layer, wrapper: Wrapper, content: Content, stream: BinaryIO) -> _Layer:
    start, depth = _first_bytes(stream, START_SIZE), outer.depth + 1
    if content.member is not None:
        name = content.member.removeprefix("./")
        member = name if outer.member is None else f"{outer.member}/{name}"
        return _Layer(stream, start, name, "auto", member, depth)
    stem, ending = posixpath.splitext(outer.name)
    name = stem if ending.lower() in wrapper.endings else outer.name
    compression = "none" if wrapper.kind == "compression" else outer.compression
    return _Layer(stream, start, name, compression, outer.member, depth)


@contextmanager
def _spooled(stream: BinaryIO, budget: Budget | None = None) -> Iterator[BinaryIO]:
    """Copies a stream to a temporary file that has no name."""
    with tempfile.TemporaryFile() as copy:
        while data := stream.read(CHUNK):
            if budget:
                budget.spend(len(data))
            copy.write(data)
        copy.seek(0)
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
