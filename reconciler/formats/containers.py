"""The earlier interface of `wrappers.chain`, for callers that copy a part to a temporary file themselves."""

from collections.abc import Callable, Generator
from functools import partial
from typing import BinaryIO

from reconciler.extensions import type_by_extension
from reconciler.formats import FormatOptions
from reconciler.formats.wrappers.chain import Part, check_signature, is_wrapped, unwrap

__all__ = ["Part", "is_wrapped", "parts_of", "unchecked_parts_of"]

unchecked_parts_of = partial(unwrap, nested=False)


def parts_of(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool]
) -> Generator[Part, None, None]:
    for part in unwrap(stream, path, options, takes):
        check_signature(part, options.type if options else type_by_extension(part.member or path))
        yield part
