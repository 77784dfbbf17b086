"""Finds the parts of an xlsx file. They may have any name, in any letter case."""

import posixpath
from typing import IO
from zipfile import BadZipFile, ZipFile

from lxml import etree

TOP_LINKS = "_rels/.rels"


class Package:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._members

    def open(self, part: str) -> IO[bytes]:
        if part not in self:
            raise BadZipFile(f"its part {part} is missing")
        return self._archive.open(self._members[part.lower()])

    def parse(self, part: str) -> etree._Element:
        with self.open(part) as stream:
            return etree.fromstring(stream.read(), etree.XMLParser(resolve_entities=False, no_network=True))

    @property
    def workbook(self) -> str | None:
        """The part that lists the sheets. None for ods and xlsb, which are zip files too."""
        links = self.parse(TOP_LINKS) if TOP_LINKS in self else ()
        part = next((target_of(link, "") for link in links if kind_of(link) == "officeDocument"), None)
        return None if part is None or part.lower().endswith(".bin") else part


def kind_of(link: etree._Element) -> str:
    """The last word of its type, which is the same in strict OOXML."""
    return (link.get("Type") or "").rpartition("/")[2]


def target_of(link: etree._Element, folder: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, link.get("Target", ""))).lstrip("/")
