"""JSON documents and JSON Lines."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator

from reconciler.formats.options import Flattening, LineOptions, TextOptions
from reconciler.options import Name


def _check_root(root: str) -> str:
    from reconciler.formats.json.paths import compile_path

    compile_path(root)
    return root


class JsonRecords(Flattening):
    root: Annotated[Name, AfterValidator(_check_root)] | None = None
    """The JSONPath of the records. Default: the elements of an array, or else the one object."""
    may_be_empty: bool = False
    """A file or line that lacks `root` has no rows, whatever else it holds."""

    child_picker: ClassVar[str | None] = "root"
    nests_children: ClassVar[bool] = True

    @property
    def has_layout(self) -> bool:
        """Whether it says what the records or their fields are, so that `init` has nothing to find."""
        return bool(self.root or self.chooses_fields)

    def check_path(self, path: str) -> None:
        from reconciler.formats.json.paths import Pick

        Pick(path, self)


class JsonOptions(JsonRecords, TextOptions):
    type: Literal["json"]
    columnar: bool = False
    """`root` selects objects whose members are the columns: arrays of one length, or objects with the same keys."""

    reader_class: ClassVar[str] = "reconciler.formats.json.documents:JsonDocuments"
    shows_its_end: ClassVar[bool] = True


class JsonLinesOptions(JsonRecords, LineOptions):
    type: Literal["jsonl"]

    reader_class: ClassVar[str] = "reconciler.formats.json.json_lines:JsonLines"
    shared_options: ClassVar[tuple[str, ...]] = ("skip_rows", "skip_footer", "footer_pattern")
