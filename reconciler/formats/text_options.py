"""The options that every text format has."""

import codecs

from pydantic import field_validator

from reconciler.formats import FormatOptions


class TextOptions(FormatOptions):
    encoding: str = "utf-8"
    """The text's encoding, such as cp1252, shift_jis or utf-16, or `auto` to detect it for each file."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        if name == "auto":
            return name
        try:
            "".encode(name)
            return codecs.lookup(name).name.removesuffix("-sig")
        except (LookupError, ValueError):
            raise ValueError(f'"{name}" is not a text encoding. Try utf-8, cp1252, utf-16 or auto.') from None

    @property
    def text_encoding(self) -> str:
        return self.encoding
