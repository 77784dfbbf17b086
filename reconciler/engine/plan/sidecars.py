"""Reads the checksum files and control files that come beside a mapping's files, and has new content wait for them."""

import asyncio
import codecs
import io
import os
import posixpath
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

from reconciler import limits, phrases
from reconciler.concurrency import retrying
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import FileName
from reconciler.engine.plan.scan import Scan
from reconciler.engine.read.checksums import Checksums
from reconciler.engine.read.hashes import unreadable
from reconciler.errors import FileError, SourceError
from reconciler.extensions import has_wrapper_ending
from reconciler.files import LONGEST_PAUSE
from reconciler.formats.wrappers.keys import Keys
from reconciler.model import CURRENT_STATES, Checksum, ControlFile, Receipt
from reconciler.placeholders import PlaceholderError, Template


class _NotYet(Exception):
    """Its text says what the file waits for."""


class Sidecars:
    """What they state goes with the file's `Content`, so a corrected one makes another attempt of a failed load."""

    def __init__(self, feed: Feed, receipts: Sequence[Receipt], scan: Scan) -> None:
        self._feed = feed
        self._scan = scan
        self._loaded = [receipt for receipt in receipts if receipt.state in CURRENT_STATES]
        self._texts: dict[str, str | SourceError] = {}
        self._checksums: dict[str, Checksums] = {}
        self._asked: set[str] = set()

    async def worth_hashing(self, paths: Sequence[str]) -> list[str]:
        """Leaves out the files that have to wait and, by their size, cannot hold what was loaded."""
        scan, sizes = self._scan, {None, *(receipt.size for receipt in self._loaded)}
        # A loaded file that has been compressed or unpacked since has another size.
        absent = [receipt.path for receipt in self._loaded if receipt.path not in scan.stamps]
        if any(map(has_wrapper_ending, absent)):
            return list(paths)
        new = [p for p in paths if scan.stamps[p].size not in sizes and not (absent and has_wrapper_ending(p))]
        await self._read(new)
        for path in new:
            self._stated_for(path)
        return [path for path in paths if path not in scan.waiting and path not in scan.failed]

    async def attach(self) -> None:
        """Once the contents are known. A loaded file needs no sidecar, even under another name."""
        feed, scan = self._feed, self._scan
        in_place = {(receipt.path, receipt.sha256) for receipt in self._loaded}
        # Any file that is cut after its header equals one that rightly has no rows.
        moving = [receipt for receipt in self._loaded if receipt.row_count and receipt.path not in scan.stamps]
        moved = {sha256 for receipt in moving for sha256 in (receipt.sha256, receipt.identity)}
        new = [
            path
            for path, content in scan.files.items()
            if (path, content.sha256) not in in_place and moved.isdisjoint((content.sha256, content.identity))
        ]
        await self._read(new)
        for path in new:
            if stated := self._stated_for(path):
                scan.files[path] = scan.files[path]._replace(checksums=stated[0], control_files=stated[1])
        if feed.may_be_consumed:
            await self._look_for([path for path in scan.files if feed.is_consumed(path)])

    async def _look_for(self, paths: Collection[str]) -> set[str]:
        """Returns the sidecars of these files that are there."""
        names = set[str]()
        for path in paths:
            try:
                names.update(self._feed.files.beside(path, template) for template in self._feed.sidecars)
            except PlaceholderError:
                continue
        if unknown := names - self._asked:
            self._scan.markers |= await retrying(self._feed.source.stamps, unknown)
            self._asked |= unknown
        return names & self._scan.markers.keys()

    async def _read(self, paths: Collection[str]) -> None:
        unread = await self._look_for(paths) - self._texts.keys()
        files = await self._feed.files.fetch({name: self._scan.markers[name].token for name in unread})
        if files:
            keys = self._feed.keys
            self._texts |= await asyncio.to_thread(lambda: {name: _text_of(file, keys) for name, file in files.items()})
            await self._feed.files.done_with(files.values())

    def _stated_for(self, path: str) -> tuple[tuple[Checksum, ...], tuple[ControlFile, ...]] | None:
        """Returns None after moving the file to the scan's `waiting` or `failed`."""
        checksums, control_files, scan = dict[Checksum, None](), [], self._scan
        try:
            for table, output in self._feed.settings.for_file(path).outputs.items():
                if output.checks and output.checks.checksum_file:
                    checksums[self._checksum(path, output.checks.checksum_file)] = None
                if output.checks and output.checks.control and output.checks.control.file:
                    name = self._feed.files.beside(path, output.checks.control.file)
                    control_files.append(ControlFile(table, name, self._text(name)))
        except _NotYet as reason:
            stamp = scan.stamps[path]
            if time.time() - max(stamp.modified, stamp.mtime) < LONGEST_PAUSE:
                scan.wait(path, f"{reason} yet")
                return None
            fault = SourceError(f"it cannot be checked, since {reason}.", "Ask the sender for it, or mend checks.")
        except PlaceholderError as error:
            fault = SourceError(f"its checks cannot be worked out: {error}")
        except SourceError as error:
            fault = error
        except FileError as error:
            fault = SourceError(error.message, error.remedy)
        else:
            return tuple(checksums), tuple(control_files)
        scan.files.pop(path, None)
        scan.failed[path] = fault
        return None

    def _text(self, name: str) -> str:
        if (text := self._texts.get(name)) is None:
            raise _NotYet(f"{name} is not there")
        if isinstance(text, SourceError):
            raise SourceError(f"{phrases.quoted(name)}, which checks it: {text.message}", text.remedy)
        # A shell makes the file before the program that fills it has finished.
        if not text.strip():
            raise _NotYet(f"{name} has nothing in it")
        return text

    def _checksum(self, path: str, template: Template) -> Checksum:
        name = self._feed.files.beside(path, template)
        if name not in self._checksums:
            self._checksums[name] = Checksums(self._text(name))
        if not self._checksums[name]:
            remedy = "It has to be as sha256sum or md5sum writes it, or hold just the checksum."
            raise SourceError(f"its checksum file {phrases.quoted(name)} has no checksum in it.", remedy)
        own = posixpath.relpath(self._feed.files.name_of(path), posixpath.dirname(name) or ".")
        if (digest := self._checksums[name].of(own, is_own="FILE" in template.names)) is None:
            raise _NotYet(f"{name} does not list it")
        return Checksum(name, digest)


def _text_of(file: FileName | SourceError, keys: Keys | None) -> str | SourceError:
    if isinstance(file, SourceError):
        return file
    try:
        with Path(os.fsdecode(file)).open("rb") as stream:
            if os.fstat(stream.fileno()).st_size > limits.SIDECAR_SIZE:
                return SourceError(f"it is larger than the limit of {phrases.size(limits.SIDECAR_SIZE)}.")
            data = stream.read()
        if keys:
            data = _decrypted(data, keys)
    except OSError as error:
        return unreadable(error)
    except FileError as error:
        return SourceError(error.message, error.remedy)
    # PowerShell writes UTF-16. Figures and checksums read the same in all the other usual encodings.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _decrypted(data: bytes, keys: Keys) -> bytes:
    """A sender may encrypt all that it sends. A sidecar gives no rows, so it does not have to be signed."""
    from reconciler.formats.wrappers.base import Budget
    from reconciler.formats.wrappers.pgp import PGP

    if not PGP.matches(data):
        return data
    with (
        closing(PGP.open(io.BytesIO(data), Budget(limits.SIDECAR_SIZE, len(data)), keys)) as contents,
        next(contents).open() as plain,
    ):
        return bytes(plain.read())
