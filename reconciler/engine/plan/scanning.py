"""Learns what listed files hold: waits for fresh ones to hold still, and hashes what changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from reconciler import phrases
from reconciler.concurrency import retrying
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.holds import shrink_hold_of
from reconciler.engine.options import HASHING
from reconciler.engine.plan.matching import Matching
from reconciler.engine.plan.readiness import Readiness
from reconciler.engine.plan.scan import Scan
from reconciler.engine.read.fingerprints import Earlier, comparison_key
from reconciler.engine.read.hashing import REMOVED, STILL_WRITTEN, Answer, Question
from reconciler.engine.session import Session
from reconciler.errors import SourceError
from reconciler.model import CURRENT_STATES, REFUTED, Content, Receipt


class Scanner:
    """Fills in a `Scan` that has only its listing."""

    def __init__(self, session: Session, feed: Feed, receipts: Sequence[Receipt], scan: Scan) -> None:
        self._session = session
        self._feed = feed
        self._receipts = receipts
        self._current = {receipt.path: receipt for receipt in receipts if receipt.state in CURRENT_STATES}
        self._abandoned: dict[str, list[Receipt]] = defaultdict(list)
        for receipt in receipts:
            if receipt.state == "abandoned":
                self._abandoned[receipt.path].append(receipt)
        self._scan = scan
        self._growing: set[str] = set()

    async def run(self, *, checksum: bool) -> None:
        feed, scan, ledger = self._feed, self._scan, self._session.ledger
        usable = [path for path in scan.stamps if path not in scan.failed and self._has_usable_name(path)]
        cached = ledger.hashes(feed.name, feed.origin, usable)
        pending = self._worth_reading(sorted(usable if checksum else self._take_stamps_word(usable, cached)))
        readiness = Readiness(feed, self._receipts, scan)
        if feed.mapping.ready_marker:
            pending = await readiness.with_marker(pending)
        unknown = await self._settled([path for path in pending if path not in scan.files])
        await self._hash(await readiness.without_writer(unknown), self._history)
        hashed = {path: content for path in pending if (content := scan.files.get(path))}
        totals = self._session.store(feed.mapping.target).totals
        await readiness.check_markers([total.last_arrival for total in totals if total.mapping in feed.names])
        self._drop_needless_downloads()

        def may_have_moved(receipt: Receipt) -> bool:
            return receipt.state != "gone" or feed.mapping.on_missing == "delete"

        if self._receipts:
            await self._compare_with_others(Matching(scan.files, self._receipts, may_have_moved))

        await readiness.find_unfinished()

        # The hash of a file that waits for a fresh marker is worth keeping too.
        contents = ((path, scan.files.get(path, content)) for path, content in hashed.items())
        worth_keeping = {path: content for path, content in contents if content.stamp}
        new = {path: content for path, content in worth_keeping.items() if cached.get(path) != content}
        ledger.update_hashes(feed.name, feed.origin, new, cached.keys() - worth_keeping.keys())

    def _drop_needless_downloads(self) -> None:
        """A file that was renamed, or consumed by another command, while it was read was not withdrawn after all."""
        scan, withdrawn = self._scan, self._feed.withdrawn
        if not (paths := [path for path in withdrawn if path in scan.files]):
            return
        elsewhere = {(content.sha256, content.stamp) for path, content in scan.files.items() if path not in withdrawn}
        consumed = {(r.path, r.sha256, r.stamp) for r in self._receipts if r.state == "consumed"}
        for path in paths:
            version = scan.files[path].sha256, scan.files[path].stamp
            if version in elsewhere or (path, *version) in consumed:
                withdrawn.release(path)
                del scan.files[path], scan.stamps[path]

    async def _compare_with_others(self, matching: Matching) -> None:
        """Finds what may be the content of another path, whole or grown."""
        feed, scan = self._feed, self._scan
        earlier = {path: others | self._history(path) for path, others in matching.possible_prefixes().items()}
        untried = [path for path, e in earlier.items() if e and scan.files[path].compared_with != comparison_key(e)]
        await self._hash(untried, earlier.__getitem__)
        turned_up = {sha256 for content in scan.files.values() for sha256 in (content.sha256, *content.grew_from)}
        unlisted = {r.path for r in self._receipts if r.sha256 in turned_up and not feed.covers(r.path)}
        if unlisted and feed.source_options.can_list:
            scan.known_absent = unlisted - (await retrying(feed.source.stamps, unlisted)).keys()

    def _history(self, path: str) -> set[Earlier]:
        """What the file may have grown from: its own earlier content, or one that was held in its place."""
        own = self._current.get(path)
        holders = self._receipts if self._feed.mapping.mode == "snapshot" else [own] if own else []
        if not holders and path not in self._abandoned:
            return set()
        versions = (own, *map(shrink_hold_of, holders), *self._abandoned.get(path, ()))
        return {Earlier(v.size, v.sha256) for v in versions if v and v.size < self._scan.greatest_size(path)}

    def _take_stamps_word(self, paths: list[str], cached: Mapping[str, Content]) -> list[str]:
        """Fill in the contents that stamps vouch for. Returns the paths for which no receipt's stamp does."""
        files, current, origin, unvouched = self._scan.files, self._current, self._feed.origin, []
        for path in paths:
            token, content = self._scan.stamps[path].token, cached.get(path)
            receipt = None if content and content.stamp == REFUTED else current.get(path)
            # The cache comes first: after --checksum it knows of edits that a receipt's stamp does not show.
            if content is not None and content.stamp == token:
                files[path] = content
            elif receipt is not None and receipt.stamp == token and receipt.origin == origin:
                files[path] = Content(receipt.sha256, receipt.size, receipt.head, token)
                continue
            unvouched.append(path)
        return unvouched

    def _worth_reading(self, paths: list[str]) -> list[str]:
        """Of a snapshot's files only the last counts, and any that may be the loaded one renamed."""
        if self._feed.mapping.mode != "snapshot" or not paths:
            return paths
        stamps = self._scan.stamps
        last, sizes = max(stamps), {receipt.size for receipt in self._receipts}
        return [path for path in paths if path == last or stamps[path].size in (*sizes, None)]

    def _has_usable_name(self, path: str) -> bool:
        try:
            path.encode()
        except UnicodeEncodeError:
            self._scan.failed[path] = SourceError("its name is not UTF-8.", "Rename it, or leave it out with exclude.")
            return False
        return True

    async def _settled(self, paths: list[str]) -> list[str]:
        """Wait once for all the fresh files, and leave out those that changed meanwhile, unless they only grew."""
        scan, settle, now = self._scan, self._feed.mapping.settle, time.time()
        # Waiting out a coarse clock's tick too means that any later edit will show in the stamp.
        stamps = scan.stamps
        fresh = [p for p in paths if stamps[p].unsure_for > 0 or (settle and now - stamps[p].modified < settle)]
        if not fresh:
            return paths
        to_settle = min(settle, settle - (now - max(stamps[path].modified for path in fresh)))
        longest = max(to_settle, *(stamps[path].unsure_for for path in fresh))
        if to_settle > 0:
            files, shown = phrases.count(len(fresh), "fresh file"), max(longest, 0.1)
            self._session.runtime.progress.waiting(f"{self._feed.name}: {files} must hold still for {shown:.1f}s.")
        await self._session.pause(longest)
        later = await retrying(self._feed.source.stamps, fresh)
        for path in fresh:
            before, after = scan.stamps[path], later.get(path)
            if (
                after
                and after.token != before.token
                and (after.size or 0) > scan.greatest_size(path)
                and self._feed.can_take_part(path)
            ):
                self._growing.add(path)
            elif after is None or after.token != before.token:
                scan.waiting[path] = STILL_WRITTEN if after else REMOVED
            scan.stamps[path] = after or before
        return [path for path in paths if path not in scan.waiting]

    async def _hash(self, paths: Collection[str], earlier_of: Callable[[str], Collection[Earlier]]) -> None:
        if not paths:
            return
        scan = self._scan
        self._session.runtime.progress.begin(HASHING, len(paths), sum(scan.stamps[path].size or 0 for path in paths))
        questions = (Question(p, scan.stamps[p], earlier_of(p), scan.files.get(p), p in self._growing) for p in paths)
        await self._session.executor.hash_files(self._feed, questions, self._take)
        await self._excuse_removed(scan.failed.keys() & paths if scan.failed else ())

    def _take(self, answers: Mapping[str, Answer]) -> None:
        scan = self._scan
        for path, answer in answers.items():
            if isinstance(answer, Content):
                scan.files[path] = answer
                continue
            scan.files.pop(path, None)
            if isinstance(answer, str):
                scan.waiting[path] = answer
            else:
                scan.failed[path] = answer
        self._session.runtime.progress.advance(HASHING, len(answers), 0)

    async def _excuse_removed(self, failed: Collection[str]) -> None:
        """A file that went between the listing and its download is no fault, on a server as in a folder."""
        scan, options = self._scan, self._feed.source_options
        doubtful = {path for path in failed if type(scan.failed[path]) is SourceError and scan.stamps[path].token}
        if doubtful and options.can_list and not options.is_local:
            with suppress(SourceError):
                for path in doubtful - (await self._feed.source.stamps(doubtful)).keys():
                    del scan.failed[path]
                    scan.waiting[path] = REMOVED
