"""Learns what listed files hold. It waits until their senders have finished them, and hashes those that changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress

from reconciler import paged, phrases
from reconciler.concurrency import retrying
from reconciler.engine.executor import Executor
from reconciler.engine.holds import shrink_hold_of
from reconciler.engine.mappings import Feed
from reconciler.engine.options import HASHING
from reconciler.engine.plan.matches import Matching
from reconciler.engine.plan.readiness import Readiness
from reconciler.engine.plan.scan import Scan
from reconciler.engine.plan.sidecars import Sidecars
from reconciler.engine.plan.versions import Versions
from reconciler.engine.read.hashes import EarlierContent, EarlierContents, HashOutcome, HashRequest, UnwrapRequest
from reconciler.engine.session import Session
from reconciler.errors import ReconcilerError, SourceError
from reconciler.extensions import has_wrapper_ending
from reconciler.formats.wrappers.keys import unsigned
from reconciler.model import CURRENT_STATES, Content, Receipt, Refuted, Unready
from reconciler.paged import CONTENTS


class Scanner:
    """Fills in a `Scan` that has only its listing."""

    def __init__(
        self,
        session: Session,
        executor: Executor,
        feed: Feed,
        receipts: Sequence[Receipt],
        scan: Scan,
        versions: Versions,
    ) -> None:
        self._versions = versions
        self._session = session
        self._executor = executor
        self._feed = feed
        self._receipts = receipts
        self._current = {receipt.path: receipt for receipt in receipts if receipt.state in CURRENT_STATES}
        self._abandoned: dict[str, list[Receipt]] = defaultdict(list)
        for receipt in receipts:
            if receipt.state == "abandoned":
                self._abandoned[receipt.path].append(receipt)
        self._scan = scan
        self._growing: set[str] = set()
        self._refuted: set[str] = set()

    async def run(self, *, checksum: bool, in_rounds: bool) -> None:
        feed, scan = self._feed, self._scan
        listed = paged.sorted_keys(scan.stamps)
        usable = paged.collect(path for path in listed if path not in scan.failed and self._has_usable_name(path))
        cached = paged.collect_dict(self._recall(usable), CONTENTS)
        pending = self._worth_reading(usable if checksum else paged.collect(self._take_stamps_word(usable, cached)))
        readiness = Readiness(feed, self._receipts, scan)
        if feed.mapping.ready_marker:
            pending = await readiness.with_marker(pending)
        if in_rounds:
            pending = self._in_this_round(pending, cached)
        unknown = await self._settled(
            paged.collect(p for p in pending if p not in scan.files) if scan.files else pending
        )
        if sidecars := Sidecars(feed, self._receipts, scan) if feed.sidecars else None:
            unknown = await sidecars.worth_hashing(unknown)
        await self._hash(await readiness.without_writer(unknown), self._history)
        # The hash of a file that has to wait for a fresh marker is worth keeping too.
        hashed = paged.collect_dict(scan.files.items(), CONTENTS) if feed.mapping.ready_marker else {}
        totals = self._session.open_target(feed.mapping.target).totals
        await readiness.check_markers([total.last_arrival for total in totals if total.mapping in feed.names])
        self._drop_needless_downloads()

        def may_have_moved(receipt: Receipt) -> bool:
            return receipt.state != "gone" or feed.mapping.on_missing == "delete"

        if self._receipts or feed.mapping.on_duplicate == "skip":
            await self._compare_with_others(Matching(scan.files, self._receipts, may_have_moved))
            if feed.keys and feed.keys.options.signed_by:
                self._refuse_plain_copies()

        await readiness.find_unfinished()

        self._keep_hashes(pending, hashed, cached)
        if sidecars:
            await sidecars.attach()

    def _in_this_round(self, paths: Sequence[str], cached: MutableMapping[str, Content]) -> Sequence[str]:
        """Takes the other files out of the scan, as if they had not arrived yet. The ledger keeps their hashes."""
        scan, rounds = self._scan, self._executor.rounds
        assert rounds is not None
        # A file without a stamp is downloaded for every plan, so it gains nothing from rounds.
        new = paged.collect(path for path in paths if path not in self._current and scan.stamps[path].token)
        scan.later = rounds.for_later(self._feed, new, scan.files, scan.stamps)
        for path in scan.later:
            del scan.stamps[path]
            scan.files.pop(path, None)
            cached.pop(path, None)
        return paged.collect(path for path in paths if path in scan.stamps) if scan.later else paths

    def _recall(self, paths: Iterable[str]) -> Iterator[tuple[str, Content]]:
        for path, content in self._session.ledger.hashes(self._feed.name, self._feed.origin, paths):
            if isinstance(content, Refuted):
                self._refuted.add(path)
            else:
                yield path, content

    def _keep_hashes(self, paths: Sequence[str], hashed: Mapping[str, Content], cached: Mapping[str, Content]) -> None:
        """`paths` are in order. The ledger is left with a hash for those of them that have a stamp, and no others."""
        feed, scan = self._feed, self._scan
        contents = ((path, scan.files.get(path) or hashed.get(path)) for path in paths)
        kept = paged.collect_dict(((path, c) for path, c in contents if c and c.stamp), CONTENTS)
        stale = [*paged.keys_not_in(cached, kept), *(path for path in self._refuted if path not in kept)]
        new = kept
        if cached:
            new = paged.collect_dict(((path, c) for path, c in kept.items() if cached.get(path) != c), CONTENTS)
        if self._executor.will_load:
            scan.unsaved, known = new, (cached, self._refuted, self._current)
            outdated = (path for path in (new if any(known) else ()) if any(path in paths for paths in known))
            new = paged.collect_dict(((path, scan.unsaved[path]) for path in outdated), CONTENTS)
        self._session.ledger.update_hashes(feed.name, feed.origin, new, stale)

    def _drop_needless_downloads(self) -> None:
        """A file that was renamed, or consumed by another command, while it was read was not withdrawn after all."""
        scan, withdrawn = self._scan, self._feed.files.withdrawn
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
        prefixes_of, unwrapping = matching.possible_prefixes(), self._unwrapping(matching)

        def earlier_of(path: str) -> EarlierContents:
            return prefixes_of(scan.files[path]).with_others(self._history(path))

        def is_untried(path: str) -> bool:
            key = earlier_of(path).key + (unwrapping[path].key if path in unwrapping else "")
            return bool(key) and scan.files[path].compared_with != key

        await self._hash(paged.collect(filter(is_untried, matching.unpaired)), earlier_of, unwrapping)
        uncovered = [receipt for receipt in self._receipts if not feed.files.covers(receipt.path)]
        contents = scan.files.values() if uncovered else ()
        turned_up = {sha256 for receipt in uncovered for sha256 in (receipt.sha256, receipt.identity)}.intersection(
            sha256 for c in contents for sha256 in (c.sha256, c.identity, *c.grew_from)
        )
        unlisted = {r.path for r in uncovered if r.sha256 in turned_up or r.identity in turned_up}
        if unlisted and feed.source_options.can_list:
            scan.known_absent = unlisted - (await retrying(feed.source.stamps, unlisted)).keys()

    def _refuse_plain_copies(self) -> None:
        """One would pass for the signed file that has its content, and so never be read and found unsigned."""
        scan = self._scan
        inside = {receipt.content_sha256 for receipt in self._receipts}
        inside |= {content.identity for content in scan.files.values() if content.unwrapped}
        # A file that loaded before `signed_by` was set stays loaded.
        inside -= {receipt.sha256 for receipt in self._current.values()}
        for path in [path for path, content in scan.files.items() if content.sha256 in inside]:
            del scan.files[path]
            scan.failed[path] = unsigned(is_encrypted=False)

    def _unwrapping(self, matching: Matching) -> dict[str, UnwrapRequest]:
        """Returns what to ask of each unpaired file that is wrapped. A raw file is known by its own bytes."""
        feed = self._feed
        wrapped = paged.collect(p for p in matching.unpaired if feed.keys or has_wrapper_ending(feed.files.name_of(p)))
        earlier, skips = matching.possible_contents() if wrapped else {}, feed.mapping.on_duplicate == "skip"
        if feed.mapping.is_raw or not (earlier or skips):
            return {}
        key = EarlierContents(content for alike in earlier.values() for content in alike).key
        return dict.fromkeys(wrapped, UnwrapRequest(earlier, skips, f"+{key}{'+' if skips else ''}"))

    def _history(self, path: str) -> set[EarlierContent]:
        """What the file may have grown from: its own earlier content, or one that was held in its place."""
        own = self._current.get(path)
        holders = self._receipts if self._feed.mapping.mode == "snapshot" else [own] if own else []
        if not holders and path not in self._abandoned:
            return set()
        versions = (own, own and own.unwrapped, *map(shrink_hold_of, holders), *self._abandoned.get(path, ()))
        return {EarlierContent(v.size, v.sha256) for v in versions if v and v.size < self._scan.greatest_size(path)}

    def _take_stamps_word(self, paths: Iterable[str], cached: Mapping[str, Content]) -> Iterator[str]:
        """Fills in the contents that stamps vouch for. Yields the paths for which no receipt's stamp does."""
        files, current, origin = self._scan.files, self._current, self._feed.origin
        if not (cached or current):
            yield from paths
            return
        for path in paths:
            token, content = self._scan.stamps[path].token, cached.get(path)
            receipt = None if path in self._refuted else current.get(path)
            # The cache comes first: after --checksum it knows of edits that a receipt's stamp does not show.
            if content and content.stamp == token:
                files[path] = content
            elif receipt is not None and receipt.stamp == token and receipt.origin == origin:
                files[path] = receipt.content
                continue
            yield path

    def _worth_reading(self, paths: Sequence[str]) -> Sequence[str]:
        """Of a snapshot's files only the last counts, and any that may be later by date or the loaded one renamed."""
        if self._feed.mapping.mode != "snapshot" or not paths:
            return paths
        stamps = self._scan.stamps
        last, sizes = max(stamps, key=self._versions.rank_of), {receipt.size for receipt in self._receipts}
        known = [*stamps, *(receipt.path for receipt in self._receipts)]
        doubts = (self._versions.doubt_about(path, known) for path in {last, max(known, key=self._versions.rank_of)})
        wanted = {last, *(doubt.other for doubt in doubts if doubt)}
        return [path for path in paths if path in wanted or stamps[path].size in (*sizes, None)]

    def _has_usable_name(self, path: str) -> bool:
        try:
            path.encode()
        except UnicodeEncodeError:
            self._scan.failed[path] = SourceError("its name is not UTF-8.", "Rename it, or leave it out with exclude.")
            return False
        return True

    async def _settled(self, paths: Sequence[str]) -> Sequence[str]:
        """Wait once for all the fresh files, and leave out those that changed meanwhile, unless they only grew."""
        scan, settle, now = self._scan, self._feed.mapping.settle, time.time()
        # Waiting out a coarse clock's tick too means that any later edit will show in the stamp.
        stamps = scan.stamps
        fresh = [p for p in paths if (own := stamps[p]).unsure_for > 0 or (settle and now - own.modified < settle)]
        if not fresh:
            return paths
        to_settle = min(settle, settle - (now - max(stamps[path].modified for path in fresh)))
        longest = max(to_settle, *(stamps[path].unsure_for for path in fresh))
        if to_settle > 0:
            files, shown = phrases.count(len(fresh), "fresh file"), max(longest, 0.1)
            self._session.control.progress.waiting(f"{self._feed.name}: {files} must hold still for {shown:.1f}s.")
        await self._session.control.pause(longest)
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
                scan.waiting[path] = Unready.STILL_WRITTEN.value if after else Unready.REMOVED.value
            scan.stamps[path] = after or before
        return paged.collect(path for path in paths if path not in scan.waiting)

    async def _hash(
        self,
        paths: Collection[str],
        earlier_of: Callable[[str], Collection[EarlierContent]],
        unwrapping: Mapping[str, UnwrapRequest] = {},
    ) -> None:
        if not paths:
            return
        scan = self._scan
        self._session.control.progress.begin(HASHING, len(paths), sum(scan.stamps[path].size or 0 for path in paths))
        requests = (
            HashRequest(p, scan.stamps[p], earlier_of(p), scan.files.get(p), p in self._growing, unwrapping.get(p))
            for p in paths
        )
        await self._executor.hash_files(self._feed, requests, self._take)
        await self._excuse_removed(scan.failed.keys() & paths if scan.failed else ())

    def _take(self, outcomes: Mapping[str, HashOutcome]) -> None:
        scan = self._scan
        for path, outcome in outcomes.items():
            if isinstance(outcome, Content):
                scan.files[path] = outcome
                continue
            scan.files.pop(path, None)
            if isinstance(outcome, ReconcilerError):
                scan.failed[path] = outcome
            else:
                scan.waiting[path] = outcome.value
        self._session.control.progress.advance(HASHING, len(outcomes), 0)

    async def _excuse_removed(self, failed: Collection[str]) -> None:
        """A file that went between the listing and its download is no fault, on a server as in a folder."""
        scan, options = self._scan, self._feed.source_options
        doubtful = {path for path in failed if type(scan.failed[path]) is SourceError and scan.stamps[path].token}
        if doubtful and options.can_list and not options.is_local:
            with suppress(SourceError):
                for path in doubtful - (await self._feed.source.stamps(doubtful)).keys():
                    del scan.failed[path]
                    scan.waiting[path] = Unready.REMOVED.value
