"""Fetches files and hashes them, which tells the plan what they hold and which earlier content they start with."""

import asyncio
import hashlib
import itertools
import os
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from reconciler.concurrency import Prefetch, ahead
from reconciler.engine.control import Control
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import FileName, Files, half_the_space, space_of
from reconciler.engine.options import HASHING
from reconciler.engine.read.unwrapped import HashedPart, combined, head_of
from reconciler.engine.read.verified_file import CHUNK, VerifiedFile, read_start
from reconciler.errors import ChangedError, FileError, ReconcilerError, SourceError
from reconciler.files import LONGEST_PAUSE, has_writer
from reconciler.model import HEAD_SIZE, Content, Stamp, Unready, Unwrapped

_READ_AHEAD = 8 << 20
"""Large, since after each the thread has to wait for the interpreter."""


class EarlierContent(NamedTuple):
    """A content that a file may have grown from."""

    size: int
    sha256: str


class EarlierContents(Collection[EarlierContent]):
    """Thousands of files may be compared with the same thousands of contents, so those are shared and prepared once."""

    def __init__(self, own: Iterable[EarlierContent] = (), shared: "EarlierContents | None" = None) -> None:
        self._own = frozenset(e for e in own if not (shared and e in shared))
        self._shared = shared

    def with_others(self, others: Collection[EarlierContent]) -> "EarlierContents":
        return self if all(other in self for other in others) else EarlierContents(others, self)

    def __contains__(self, content: object) -> bool:
        return content in self._own or (self._shared is not None and content in self._shared)

    def __iter__(self) -> Iterator[EarlierContent]:
        return itertools.chain(self._own, self._shared or ())

    def __len__(self) -> int:
        return len(self._own) + len(self._shared or ())

    @cached_property
    def sizes(self) -> list[int]:
        return sorted({*(e.size for e in self._own), *(self._shared.sizes if self._shared else ())})

    @cached_property
    def key(self) -> str:
        """Differs whenever the contents do."""
        hashes = [self._shared.key if self._shared else "", *sorted(e.sha256 for e in self._own)]
        return hashlib.sha256("".join(hashes).encode()).hexdigest()[:16] if self else ""


def fingerprint(
    file: FileName,
    size: int,
    earlier: Collection[EarlierContent],
    on_read: Callable[[bytes], None],
    stamp: str | None = None,
    *,
    growing: bool = False,
) -> Content:
    """The content of the first `size` bytes, compared in the same pass with what it may start with."""
    if size <= CHUNK and not earlier:
        on_read(start := read_start(file, size, size))
        return Content(hashlib.sha256(start).hexdigest(), size, head_of(start), stamp, (), "", growing)
    earlier = earlier if isinstance(earlier, EarlierContents) else EarlierContents(earlier)
    digest, position, start, grew_from = hashlib.sha256(), 0, b"", []
    stops = earlier.sizes[: bisect_left(earlier.sizes, size)][::-1]
    with closing(_chunks(file, size)) as chunks:
        for data in chunks:
            start += data[: HEAD_SIZE - len(start)]
            rest = memoryview(data)
            while stops and (length := stops[-1] - position) <= len(rest):
                digest.update(rest[:length])
                position, rest = stops.pop(), rest[length:]
                if (position, prefix := digest.hexdigest()) in earlier:
                    grew_from.append(prefix)
            digest.update(rest)
            position += len(rest)
            on_read(data)
    return Content(digest.hexdigest(), size, head_of(start), stamp, tuple(grew_from), earlier.key, growing)


def _chunks(file: FileName, size: int) -> Generator[bytes, None, None]:
    """Those of a large file are read ahead by a thread."""

    def read(stream: BinaryIO, left: int) -> Iterator[bytes]:
        while left:
            if not (data := stream.read(min(_READ_AHEAD, left))):
                raise ChangedError
            left -= len(data)
            yield data

    if size <= CHUNK:
        yield read_start(file, size, size)
        return
    with open(file, "rb") as stream, closing(Prefetch(read(stream, size), 2)) as chunks:
        yield from chunks


_FILES_AT_ONCE = 500


class UnwrapRequest(NamedTuple):
    """Asks what a file holds once it is unwrapped. That is slow, so its first bytes decide whether to go on."""

    earlier: Mapping[int | None, Collection[EarlierContent]]
    """What it may hold or start with, by head."""
    is_always_needed: bool
    key: str
    """Differs whenever the other fields do."""


class HashRequest(NamedTuple):
    path: str
    stamp: Stamp
    earlier: Collection[EarlierContent]
    known: Content | None
    """What an earlier look in this run found."""
    growing: bool
    unwrapping: UnwrapRequest | None = None


HashOutcome = Content | ReconcilerError | Unready
OnHashOutcomes = Callable[[Mapping[str, HashOutcome]], None]


def unreadable(error: OSError) -> SourceError:
    return SourceError(f"cannot be read: {error.strerror}.")


class Hasher:
    def __init__(self, control: Control, feed: Feed) -> None:
        self._control = control
        self._feed = feed
        self._is_local = feed.source_options.is_local
        self._last_byte = b""
        self._untold = 0

    async def run(
        self,
        requests: Iterable[HashRequest],
        on_outcomes: OnHashOutcomes,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """`meanwhile` is called whenever a thread has begun to hash, which leaves the interpreter free."""

        source = self._feed.files

        async def fetched() -> AsyncIterator[tuple[list[HashRequest], Files, AsyncExitStack]]:
            for some, space in self._in_groups(requests):
                reservation = await reservations.enter_async_context(AsyncExitStack())
                await reservation.enter_async_context(source.reserving(space))
                versions = {q.path: q.known.sha256 if q.known else q.stamp.token for q in some}
                yield some, await source.fetch(versions), reservation

        async with AsyncExitStack() as reservations, ahead(fetched(), 1) as groups:
            async for some, files, reservation in groups:
                hashing = asyncio.get_running_loop().run_in_executor(None, self._outcomes, some, files)
                meanwhile()
                outcomes = await hashing
                for path, stamp, *_ in () if self._is_local else some:
                    if isinstance(file := files[path], Path) and isinstance(content := outcomes[path], Content):
                        source.hashed(file, content.sha256, stamp)
                await source.done_with(files.values())
                await reservation.aclose()
                on_outcomes(outcomes)

    def _in_groups(self, requests: Iterable[HashRequest]) -> Iterator[tuple[list[HashRequest], int]]:
        """Each comes with the space that it takes. One is fetched while another is hashed, so two have to fit."""
        group, total, most = list[HashRequest](), 0, half_the_space() // 2
        for request in requests:
            space = 0 if self._is_local else space_of(request.stamp.size)
            if group and (len(group) == _FILES_AT_ONCE or total + space > most):
                yield group, total
                group, total = [], 0
            group.append(request)
            total += space
        if group:
            yield group, total

    def _outcomes(self, requests: Sequence[HashRequest], files: Files) -> dict[str, HashOutcome]:
        outcomes: dict[str, HashOutcome] = {}
        for request in requests:
            path = request.path
            try:
                if isinstance(file := files[path], SourceError):
                    raise file
                outcomes[path] = self._content(request, file)
            except ChangedError:
                outcomes[path] = Unready.STILL_WRITTEN
            except OSError as error:
                is_removed = isinstance(error, FileNotFoundError) and request.stamp.token
                outcomes[path] = Unready.REMOVED if is_removed else unreadable(error)
            except (SourceError, FileError) as error:
                outcomes[path] = error
        self._tell_progress()
        return outcomes

    def _content(self, request: HashRequest, file: FileName) -> Content:
        path, stamp, earlier, known, growing, unwrapping = request
        growing = known.growing if known else growing
        size = known.size if known else stamp.size
        if size is None or not (known or growing or self._is_local):
            # A download is of one moment, which is the listed one only if the sizes agree.
            if size not in (None, downloaded := os.stat(file).st_size):
                raise ChangedError
            size = downloaded
        if growing and not known and not (size := self._complete_size(path, file)):
            raise ChangedError
        token = None if growing else stamp.token or None
        content = fingerprint(file, size, earlier, self._on_read, token, growing=growing)
        if (
            self._last_byte != b"\n"
            and not (known or growing)
            and (complete := self._size_without_open_record(request, file))
        ):
            content = fingerprint(file, complete, earlier, self._on_read, growing=True)
        if known and known.sha256 != content.sha256:
            raise ChangedError
        if unwrapping:
            compared = content._replace(compared_with=content.compared_with + unwrapping.key)
            try:
                with VerifiedFile(file, content, self._control.check_stop) as stream:
                    return self._unwrapped(path, cast(BinaryIO, stream), compared, unwrapping)
            except FileError as error:
                # Loading it will report the fault. With other keys, it has to be compared again.
                return content if "decrypt" in error.setting else compared
        return content

    def _unwrapped(self, path: str, stream: BinaryIO, content: Content, wanted: UnwrapRequest) -> Content:
        from reconciler.formats.wrappers.chain import unverified_start, unwrap

        settings, name = self._feed.settings.for_file(path), self._feed.files.name_of(path)
        options, takes, keys = settings.mapping.format, settings.members.covers, self._feed.keys
        if keys and not (wanted.is_always_needed or wanted.earlier.get(None)):
            head = head_of(unverified_start(stream, name, options, takes, keys, HEAD_SIZE) or b"")
            if head is not None and not wanted.earlier.get(head):
                return content
        found, starts = list[Unwrapped](), list[str]()
        with closing(unwrap(stream, name, options, takes, keys)) as parts:
            for part in parts:
                if not part.unwrapped:
                    return content
                hashed = HashedPart(part.stream, part.member)
                if not found:
                    head = head_of(part.stream.read(HEAD_SIZE))
                    earlier = sorted({*wanted.earlier.get(None, ()), *wanted.earlier.get(head, ())})
                    if not (earlier or head is None or wanted.is_always_needed):
                        return content
                    starts = [e.sha256 for e in earlier if hashed.hash_up_to(e.size).sha256 == e.sha256]
                found.append(hashed.hash_up_to())
        grew_from = [sha256 for sha256 in starts if len(found) == 1 and sha256 != found[0].sha256]
        return content._replace(unwrapped=combined(found), grew_from=(*content.grew_from, *grew_from))

    def _size_without_open_record(self, request: HashRequest, file: FileName) -> int | None:
        """Where a writer has the file open and has paused within a record, that record waits for the next run."""
        path, stamp = request.path, request.stamp
        is_recent = self._is_local and time.time() - stamp.modified < LONGEST_PAUSE
        if not (is_recent and self._feed.can_take_part(path) and has_writer(file)):
            return None
        complete = self._complete_size(path, file)
        # What is loaded already is never taken back.
        is_usable = complete < (stamp.size or 0) and all(version.size <= complete for version in request.earlier)
        return complete if is_usable else None

    def _complete_size(self, path: str, file: FileName) -> int:
        from reconciler.formats.wrappers.chain import is_wrapped

        try:
            options = self._feed.settings.format_of(path)
        except FileError:
            return 0
        with open(file, "rb") as stream:
            if is_wrapped(stream.read(512)):
                return 0
            stream.seek(0)
            return options.open().complete_size(stream)

    def _on_read(self, data: bytes) -> None:
        self._last_byte = data[-1:]
        self._untold += len(data)
        if self._untold >= CHUNK:
            self._tell_progress()

    def _tell_progress(self) -> None:
        self._control.check_stop()
        self._control.progress.advance(HASHING, 0, self._untold)
        self._untold = 0
