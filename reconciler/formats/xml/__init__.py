"""XML."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from reconciler.formats.options import Flattening, TextOptions
from reconciler.options import Name, OneOrMany


class XmlOptions(Flattening, TextOptions):
    type: Literal["xml"]
    root: Name | None = None
    """The XPath of the records. Default: the children of the top element, if they have one name."""
    namespaces: dict[Name, Name] = Field(default_factory=dict)
    """Prefixes for paths, beside those that the document declares."""
    prefixes: Literal["always", "if_needed"] = "always"
    """A field from another namespace has its prefix in its name always, or only if the file has two of that name."""
    repeated: OneOrMany[Name] = ()
    """Elements that are arrays even in a file that never repeats them. Nested ones are named with dots."""
    may_be_empty: bool = False
    """A file in which `root` selects nothing has no rows, whatever else it holds."""

    reader_class: ClassVar[str] = "reconciler.formats.xml.reader:Xml"
    shows_its_end: ClassVar[bool] = True
    child_picker: ClassVar[str | None] = "root"
    nests_children: ClassVar[bool] = True

    @model_validator(mode="after")
    def _root_is_a_path(self) -> Self:
        if self.root:
            self.check_path(self.root)
        return self

    def check_path(self, path: str) -> None:
        from reconciler.formats.xml.paths import compile_path

        compile_path(path, {})
