"""Elements as records. No external entity, DTD or address is ever fetched."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import pyarrow as pa
from lxml import etree

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats import Ending, Format, Frame, NoColumns, Resume, Sketch, Wanted, text
from reconciler.formats.records import OWN_VALUE, Key, add_pair
from reconciler.formats.tabulating import Tabulator
from reconciler.formats.typed_cells import text_of
from reconciler.formats.xml import XmlOptions
from reconciler.formats.xml.paths import compile_path, key_of, local_name, parent_of, without_prefixes
from reconciler.formats.xml.surroundings import sketch_surroundings
from reconciler.model import Batch

Element = etree._Element

_BATCH_ROWS = 5000
_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"


class Xml(Format):
    def __init__(self, options: XmlOptions) -> None:
        self._options = options

    def read(self, stream: BinaryIO, wanted: Wanted, ending: Ending, resume: Resume | None = None) -> Iterator[Batch]:
        top = self._parse(stream)
        if top is None:
            return
        namespaces = self._namespaces(top, wanted)
        records = self._records(top, namespaces)
        picks = {name: compile_path(path, namespaces) for name, path in wanted.paths.items()}
        picked_keys = _picked_keys(wanted.paths.values(), records, namespaces)
        tabulator = Tabulator(self._options, wanted, map(_as_record, records), picked_keys)
        for start in range(0, len(records), _BATCH_ROWS):
            some = records[start : start + _BATCH_ROWS]
            picked = {name: [_picked(_evaluate(path, record)) for record in some] for name, path in picks.items()}
            lines = pa.array([record.sourceline for record in some], pa.int64())
            yield from tabulator.batches(list(map(_as_record, some)), lines, _raw_of(some), picked)
        if records:
            ending.frame = _frame(records[0])

    def _parse(self, stream: BinaryIO) -> Element | None:
        encoding = None
        if "encoding" in self._options.model_fields_set:
            data, encoding = text.read_text(stream, self._options.encoding)[0].encode(), "utf-8"
        else:
            data = limits.read_document(stream)
        if not data.strip():
            return None
        parser = etree.XMLParser(
            encoding=encoding, resolve_entities="internal", no_network=True, remove_comments=True, remove_pis=True
        )
        # Space before the declaration is an error to XML, but leaves no doubt. Moving it keeps the line numbers.
        data = re.sub(rb"\A(\s+)(<\?xml[^>]*>)", rb"\2\1", data)
        try:
            return etree.fromstring(data, parser)
        except etree.XMLSyntaxError as error:
            cause = re.sub(
                r", line \d+, column \d+$|,? (use|see|try) (XML_PARSE|xmlCtxt).*", "", " ".join(error.msg.split())
            )
            if re.search("XML_PARSE_HUGE|Excessive depth|too long", error.msg):
                remedy = "Elements nest up to 256 levels, and one text has up to 10 MB. Ask for it in another shape."
                raise FileError(f"the XML is past a limit: {cause.rstrip('.')}.", remedy, line=error.lineno) from None
            remedy = (
                "Set encoding."
                if "ncoding" in cause
                else "Entities from outside the file are never read." * ("ntity" in cause)
            )
            raise FileError(f"this is not well-formed XML: {cause.rstrip('.')}.", remedy, line=error.lineno) from None

    def _namespaces(self, top: Element, wanted: Wanted) -> dict[str, str]:
        has_prefixes = any(":" in path for path in (self._options.root or "", *wanted.paths.values()))
        declared = (
            dict(reversed([pair for _, pair in etree.iterwalk(top, ("start-ns",)) if pair])) if has_prefixes else {}
        )
        return {prefix: uri for prefix, uri in declared.items() if prefix} | self._options.namespaces

    def _records(self, top: Element, namespaces: dict[str, str]) -> list[Element]:
        root = self._options.root
        if root is None or root == "/":
            names = {local_name(child.tag) for child in top}
            if len(names) > 1 and len(names) == len(top) and not any(len(child) for child in top):
                return [top]
            if len(names) <= 1:
                return list(top)
            fault = f"the top element holds {phrases.listed(sorted(names))}, so it is not clear which are the records."
        else:

            def select(path: str) -> Any:
                return _evaluate(compile_path(path if path.startswith(("/", "(")) else f"//{path}", namespaces), top)

            found = select(root)
            if not isinstance(found, list) or not all(isinstance(item, Element) for item in found):
                raise FileError(f'the root "{root}" does not select elements.', setting=("format", "root"))
            parent, unfiltered = parent_of(root) or (root, root)
            # An empty export still has the element that would hold the records.
            if found or select(unfiltered) or ((holders := select(parent)) and not any(map(len, holders))):
                return found
            fault = f'the root "{root}" is not in the file.'
        raise FileError(fault, f"Set root, perhaps to {_likely_root(top)[0]}.", setting=("format", "root"))

    def sketch(self, stream: BinaryIO) -> list[Sketch]:
        sketch, top = Sketch(), self._parse(stream)
        if top is None:
            return [sketch]
        if self._options.root is None:
            sketch.settings["root"], sketch.roots = _likely_root(top)
            sketch.reasons["root"] = "the element that repeats most"
        reader = Xml(self._options.model_copy(update=sketch.settings))
        sketch_surroundings(sketch, reader._records(top, reader._namespaces(top, NoColumns())))
        stream.seek(0)
        return [sketch.count(reader.read(stream, NoColumns(), Ending()))]


def _evaluate(path: etree.XPath, element: Element) -> Any:
    try:
        return path(element)
    except etree.XPathError as error:
        remedy = "Declare any prefix that the file does not under namespaces."
        raise FileError(f"a path cannot be followed: {str(error).lower()}.", remedy, setting=("format",)) from None


def _picked_keys(paths: Iterable[str], records: Sequence[Element], namespaces: dict[str, str]) -> list[Key]:
    """The fields that these paths take whole. One with a prefix does not, if the name is in another namespace too."""
    by_key: dict[Key, list[str]] = {}
    for path in filter(key_of, paths):
        by_key.setdefault(key_of(path), []).append(path)

    def take_all(own: list[str]) -> bool:
        is_all = compile_path(f"count({' | '.join(own)}) = count({without_prefixes(own[0])})", namespaces)
        return all(_evaluate(is_all, record) for record in records)

    return [key for key, own in by_key.items() if any(":" not in path for path in own) or take_all(own)]


def _value(element: Element) -> Any:
    if not len(element) and not element.attrib:
        return (element.text or "").strip() or None
    fields: dict[str, Any] = {}
    for name, value in element.items():
        if not name.startswith(_SCHEMA_INSTANCE):
            add_pair(fields, local_name(name), value.strip() or None)
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(local_name(child.tag), []).append(_value(child))
    for name, values in children.items():
        add_pair(fields, name, values if len(values) > 1 else values[0])
    if (element.text or "").strip() or any((child.tail or "").strip() for child in element):
        fields[OWN_VALUE] = "".join(element.itertext()).strip()
    return fields if fields.keys() - {OWN_VALUE} else fields.get(OWN_VALUE)


def _as_record(element: Element) -> dict[str, Any]:
    value = _value(element)
    record = value if isinstance(value, dict) else {} if value is None else {OWN_VALUE: value}
    if OWN_VALUE in record:
        add_pair(record, local_name(element.tag), record.pop(OWN_VALUE))
    return record


def _picked(result: Any) -> Any:
    """Several nodes make an array."""
    if isinstance(result, float):
        return (text_of(result) or "").encode()
    if isinstance(result, Element):
        return "".join(result.itertext()).strip() or None
    if isinstance(result, list):
        return list(map(_picked, result)) if len(result) > 1 else _picked(result[0]) if result else None
    return result.strip() or None if isinstance(result, str) else result


def _raw_of(records: Sequence[Element]) -> Callable[[int], str]:
    return lambda index: etree.tostring(records[index], encoding="unicode", with_tail=False)


def _frame(record: Element) -> Frame:
    """The elements around the first record, without their attributes, which may differ for the others."""
    around = [(local_name(element.tag), etree.QName(element).namespace or "") for element in record.iterancestors()]
    opening = "".join(f"<{name} xmlns={quoteattr(namespace)}>" for name, namespace in reversed(around))
    return Frame(f"{opening}\n", "\n", f"\n{''.join(f'</{name}>' for name, _ in around)}\n")


def _likely_root(top: Element) -> tuple[str, list[str]]:
    """The path of the elements with fields that there are most of, and of all such. The outermost wins a tie."""
    counts: Counter[str] = Counter()
    level = [(f"/{local_name(top.tag)}", top)]
    while level := [(f"{path}/{local_name(child.tag)}", child) for path, parent in level for child in parent]:
        for path, element in level:
            has_fields = len(element) or len(element.attrib) > bool((element.text or "").strip())
            if has_fields and (len(element) != 1 or element.attrib or not len(element[0])):
                counts[path] += 1
        if len(counts) > limits.COLUMNS:
            # The names are data, and each level would multiply the paths.
            break
    if counts:
        return max(counts, key=counts.__getitem__), list(counts)
    if len({child.tag for child in top}) == 1:
        return (only := f"/{local_name(top.tag)}/{local_name(top[0].tag)}"), [only]
    return f"/{local_name(top.tag)}", []
