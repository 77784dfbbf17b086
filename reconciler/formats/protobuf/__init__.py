"""Protocol Buffers messages, read with a schema."""

import hashlib
import re
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, ValidationInfo, computed_field, model_validator

from reconciler.files import under
from reconciler.formats import FormatOptions
from reconciler.formats.options import Flattening
from reconciler.options import Name, require_extra

_IMPORT = re.compile(rb'^\s*import\s+(?:public\s+|weak\s+)?"([^"]+)"', re.MULTILINE)


class ProtobufOptions(Flattening, FormatOptions):
    type: Literal["protobuf"]
    schema_: Name = Field(alias="schema")
    """A .proto file, or a descriptor set that protoc made with --include_imports."""
    message: Name
    """The message's name, with or without its package."""
    framing: Literal["varint", "uint32", "base64", "single"] = "varint"
    """Each message follows its length as a varint or four big-endian bytes, is a line of base64, or is the file."""

    reader_class: ClassVar[str] = "reconciler.formats.protobuf.reader:Protobuf"

    _schema_file: Path = PrivateAttr()
    _schema_hash: str = PrivateAttr()

    @model_validator(mode="after")
    def _find_schema(self, info: ValidationInfo) -> Self:
        if info.context and not hasattr(self, "_schema_file"):
            require_extra("protobuf", "google.protobuf", "grpc_tools")
            self._schema_file = under(info.context["folder"], self.schema_)
            try:
                self._schema_hash = _hash_with_imports(self._schema_file)
            except OSError as error:
                raise ValueError(f'the schema "{self.schema_}" cannot be read: {error.strerror}.') from None
        return self

    @property
    def schema_file(self) -> Path:
        return self._schema_file

    @computed_field  # type: ignore[prop-decorator]
    @property
    def schema_hash(self) -> str:
        """This field puts the schema's content in the recipe."""
        return self._schema_hash


def _hash_with_imports(schema: Path) -> str:
    digest, files = hashlib.sha256(), [schema]
    for file in files:
        digest.update(content := file.read_bytes().replace(b"\r\n", b"\n"))
        imported = (under(schema.parent, name.decode(errors="replace")) for name in _IMPORT.findall(content))
        files += [other for other in imported if other not in files and other.is_file()]
    return digest.hexdigest()
