"""Fetches files and hashes them, which tells the plan what they hold."""

import asyncio
import itertools
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler.concurrency import ahead
from reconciler.engine.feeds.downloads import FileName
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.options import HASHING
from reconciler.engine.read.fingerprints import Earlier, fingerprint
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, FileError, ReconcilerError, SourceError
from reconciler.extensions import type_by_extension
from reconciler.files import LONGEST_PAUSE, has_writer
from reconciler.model import Content, Stamp

STILL_WRITTEN = "still being written"
REMOVED = "removed while it was being read"
_FILES_AT_ONCE = 500


class Question(NamedTuple):
    path: str
    stamp: Stamp
    earlier: Collection[Earlier]
    known: Content | None
    """What an earlier look in this run found."""
    growing: bool


Answer = Content | ReconcilerError | str
"""Text says why the file is left for the next run."""
OnAnswers = Callable[[Mapping[str, Answer]], None]


def unreadable(error: OSError) -> SourceError:
    return SourceError(f"cannot be read: {error.strerror}.")


class Hasher:
    def __init__(self, session: Session, feed: Feed) -> None:
        self._session = session
        self._feed = feed
        self._is_local = feed.source_options.is_local
        self._last_byte = b""

    async def run(
        self, questions: Iterable[Question], on_answers: OnAnswers, meanwhile: Callable[[], object] = lambda: None
    ) -> None:
        """`meanwhile` is called whenever a thread has begun to hash, which leaves the interpreter free."""

        async def fetched() -> AsyncIterator[tuple[list[Question], Mapping[str, FileName | SourceError]]]:
            remaining = iter(questions)
            while some := list(itertools.islice(remaining, _FILES_AT_ONCE)):
                versions = {q.path: q.known.sha256 if q.known else q.stamp.token for q in some}
                yield some, await self._feed.fetch(versions)

        async with ahead(fetched(), 1) as groups:
            async for some, files in groups:
                answers = asyncio.get_running_loop().run_in_executor(None, self._answers, some, files)
                meanwhile()
                on_answers(await answers)

    def _answers(self, questions: Sequence[Question], files: Mapping[str, FileName | SourceError]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        for question in questions:
            path = question.path
            try:
                if isinstance(file := files[path], SourceError):
                    raise file
                answers[path] = self._content(question, file)
            except ChangedError:
                answers[path] = STILL_WRITTEN
            except OSError as error:
                is_removed = isinstance(error, FileNotFoundError) and question.stamp.token
                answers[path] = REMOVED if is_removed else unreadable(error)
            except (SourceError, FileError) as error:
                answers[path] = error
        return answers

    def _content(self, question: Question, file: FileName) -> Content:
        path, stamp, earlier, known, growing = question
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
            and (complete := self._size_without_open_record(question, file))
        ):
            content = fingerprint(file, complete, earlier, self._on_read, growing=True)
        if known and known.sha256 != content.sha256:
            raise ChangedError
        if not isinstance(file, bytes):
            self._session.downloads.hashed(file, content.sha256)
        return content

    def _size_without_open_record(self, question: Question, file: FileName) -> int | None:
        """Where a writer has the file open and has paused within a record, that record waits for the next run."""
        path, stamp = question.path, question.stamp
        is_recent = self._is_local and time.time() - stamp.modified < LONGEST_PAUSE
        if not (is_recent and self._feed.can_take_part(path) and has_writer(file)):
            return None
        complete = self._complete_size(path, file)
        # What is loaded already is never taken back.
        is_usable = complete < (stamp.size or 0) and all(version.size <= complete for version in question.earlier)
        return complete if is_usable else None

    def _complete_size(self, path: str, file: FileName) -> int:
        from reconciler.formats.containers import is_wrapped

        feed = self._feed
        with open(file, "rb") as stream:
            if is_wrapped(stream.read(512)) or not (feed.mapping.format or type_by_extension(feed.name_of(path))):
                return 0
            stream.seek(0)
            return feed.format_of(path).open().complete_size(stream)

    def _on_read(self, data: bytes) -> None:
        self._last_byte = data[-1:]
        self._session.check_stop()
        self._session.runtime.progress.advance(HASHING, 0, len(data))
