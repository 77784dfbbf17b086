"""Decides what may be stored or shown of a file, other than in its table.

Every reject, file of rejects and fault of a file passes through here before it leaves the parser. So the ledger, logs,
previews, reports, notifications and a cluster's outcomes never get what the spec keeps out.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from reconciler import phrases
from reconciler.columns.casts import BadValue
from reconciler.columns.names import match_header
from reconciler.columns.shaper import CellFault, Typed
from reconciler.engine.mappings import Feed
from reconciler.errors import FileError
from reconciler.formats import FormatOptions, RejectFrame
from reconciler.formats.options import Flattening
from reconciler.formats.reject_text import Narrow, Shown
from reconciler.model import BadRow, Batch
from reconciler.row_diff import WITHHELD
from reconciler.spec import models
from reconciler.spec.private_fields import PrivateFields, place_of_name

_NOT_KEPT = "Its text is withheld, since it may hold what the spec keeps out."
_WHY = "Its value is withheld, since it is made from a secret or from what the spec keeps out."
_WHY_DECRYPTED = "Its value is withheld from messages, since the file is encrypted. `reconciler preview` shows it."


def may_show_any_cell(mapping: models.Mapping) -> bool:
    """Whether a file's cells may be shown before it is known which columns they are in."""
    return not (mapping.has_private_columns or mapping.decrypt or mapping.extra_columns == "ignore")


class Disclosure:
    """`reads` has the columns that each expression uses, in the order of computing. That of `where` is under None."""

    def __init__(
        self,
        feed: Feed,
        output: models.Output,
        options: FormatOptions,
        reads: Mapping[str | None, Collection[str]],
        fields: PrivateFields,
    ) -> None:
        self._redact = feed.project.redact
        self._options = options
        self._unpivot = output.unpivot
        self._columns = columns = output.table_columns
        self._named = {name: own for name, own in columns.items() if own.is_read and not (own.path or own.cell)}
        self._ignores = bool(output.columns) and output.extra_columns == "ignore"
        self._drops_fields = isinstance(options, Flattening) and bool(options.include_fields or options.exclude_fields)
        self._drops_fields |= not {"include_fields", "exclude_fields"}.isdisjoint(output.format)
        self._fields = fields
        self._has_private_columns = feed.mapping.has_private_columns
        """Any undeclared cell of any table may then be a second copy of one, so no reject shows those."""
        self.allows_mending = not self._has_private_columns
        """Whether there may be a file of rejects. Its rows would load without the cells that are withheld."""
        # A narrowed record keeps whatever a path needs.
        self._has_unclear_paths = self._has_private_columns and any(
            own.path for each in feed.mapping.outputs_of_variants for own in each.columns.values()
        )
        self.children: dict[str, Disclosure] = {}
        """Those of the tables whose records lie within this one's."""
        self.neighbours: Sequence[Disclosure] = ()
        """Those of the other tables that the same text is read for. A broken record may be any of theirs."""

        def has_secret(name: str | None) -> bool:
            setting = ("columns", name) if name else ("where",)
            return bool(feed.project.places.secrets_in("mappings", feed.name, *output.place_of(setting)))

        self._private: set[str | None] = {name for name, own in columns.items() if own.value and has_secret(name)}
        """The columns whose values may not be shown at all, and None if that goes for `where`."""
        if self._has_private_columns:
            self._private |= {n for n, own in columns.items() if own.is_private or fields.is_shared_by(n, own)}
        for name, used in reads.items():
            if has_secret(name) or any(map(self._is_private, used)):
                self._private.add(name)
        # Faults are stored in the ledger, and so are the rejects of a target that is only sent to.
        self._is_decrypted = bool(feed.keys) and not feed.is_previewed
        self._stores_no_text = self._is_decrypted and not feed.capabilities.can_take_back
        self.private = {None, *columns} if self._is_decrypted else self._private
        """The columns whose values no message may quote, and None if that goes for `where`."""

    @property
    def _keeps_out(self) -> bool:
        return self._hides_undeclared or self._drops_fields or any(own._keeps_out for own in self.children.values())

    @property
    def _hides_undeclared(self) -> bool:
        return self._ignores or self._has_private_columns

    def _is_private(self, column: str | None) -> bool:
        if column is None or column in self._columns:
            return column in self._private
        if self._fields.copied_by(column) or self._fields.picked_from(column):
            return True
        if self._unpivot and self._unpivot.takes(column):
            return self._unpivot.values_to in self._private
        return self._ignores

    def may_quote(self, column: str) -> bool:
        """Whether a message may have a column's values, or their sum."""
        return not (self._is_decrypted or self._is_private(column))

    def _is_shown_unpivoted(self, written: str) -> bool:
        return bool(self._unpivot and self._unpivot.takes(written)) and not self._is_private(written)

    def may_show(self, column: str, *, is_loaded: bool) -> bool:
        """Whether a diff may quote a column of the table. Unless it `is_loaded` today, it may now be kept out."""
        is_dropped = self._drops_fields and not is_loaded and column not in self._columns
        # The rows that are stored may be from before the field was taken out of an array.
        may_be_nested = column not in self._columns or self._columns[column].type == "json"
        may_hold_one = may_be_nested and self._fields.within(place_of_name(column))
        return not (is_dropped or may_hold_one or self._is_private(column))

    def _shown(self, batch: Batch) -> Shown | None:
        """None if the batch has nothing that is kept out."""
        if not self._keeps_out:
            return None
        hidden = set[int]()
        if self._hides_undeclared:
            by_position = self._options.by_position
            match = match_header(batch.names, self._named, by_position=by_position, every_spelling=batch.sparse)
            hidden = {at for at in match.undeclared.values() if not self._is_shown_unpivoted(batch.names[at])}
            hidden.update(at for name, found in match.positions.items() if name in self._private for at in found)
        if not (hidden or self._drops_fields or self.children or (batch.sparse and batch.broken)):
            return None
        return self._shown_of(batch.names, hidden)

    def _shown_of(self, names: Sequence[str], hidden: Collection[int]) -> Shown:
        shown = Shown(names, hidden, self._is_shown)
        shown.of_tables = {table: child._shown_of((), ()) for table, child in self.children.items()}
        return shown

    def _is_shown(self, written: str) -> bool:
        if not self._hides_undeclared:
            return True
        declared = match_header([written], self._named).positions
        return bool(declared) and self._private.isdisjoint(declared)

    def nest(self, table: str, child: "Disclosure") -> None:
        """Notes that a table's records lie within this one's. What this one excludes may be in them."""
        self.children[table] = child
        child._drops_fields |= self._drops_fields

    def _is_declared(self, names: Sequence[str]) -> bool:
        return bool(match_header(names, self._named).positions)

    def withhold_values(self, typed: Typed) -> None:
        """Also the faults' own words, which may quote a part of the value."""

        def safe(cell: CellFault) -> CellFault:
            # An array or an object may have a private field in it.
            is_nested = self._has_private_columns and cell.text.startswith(("[", "{"))
            is_private = is_nested or self._is_private(cell.column)
            if not (cell.text and (is_private or self._is_decrypted)):
                return cell
            kind = own.type if (own := self._columns.get(cell.column or "")) else "text"
            why = _WHY if is_private else _WHY_DECRYPTED
            return cell._replace(text="", fault=BadValue(f"does not suit the type {kind}. {why}", ""))

        if self.private or self._hides_undeclared:
            typed.faults = {index: list(map(safe, cells)) for index, cells in typed.faults.items()}

    def bad_rows(self, rows: Sequence[BadRow], batch: Batch, narrow: Narrow | None) -> Iterator[BadRow]:
        """As they may be stored. One whose cells cannot be told apart has no raw text."""
        shown = self._shown(batch)
        unclear = set(batch.broken) if any(other._keeps_out for other in self.neighbours) else ()
        for row in rows:
            raw, reason = row.raw, self._redact(row.reason)
            if self._stores_no_text:
                raw = ""
            elif row in unclear or self._has_unclear_paths:
                raw, reason = "", f"{reason} {_NOT_KEPT}"
            elif shown:
                raw = (narrow and narrow(raw, shown)) or ""
                reason = reason if raw else f"{reason} {_NOT_KEPT}"
            yield row._replace(raw=raw, reason=reason)

    def frame(self, frame: RejectFrame, last: Batch) -> RejectFrame:
        """A footer may total any column. Each of its lines gives way to one that is skipped just the same."""
        if not getattr(self._options, "skip_footer", 0) or not (last.sparse or self._shown(last)):
            return frame
        lines = [line for line in frame.after.splitlines() if line.strip()]
        if not lines or not self._keeps_out:
            return frame
        first = WITHHELD
        if pattern := getattr(self._options, "footer_pattern", None):
            matches = (re.search(pattern, text) for text in (*re.findall(r'[^,;|\t"]+', lines[0]), lines[0]))
            first = next((match[0] for match in matches if match and match[0].strip()), WITHHELD)
        footer = "".join(line + frame.between for line in (first, *[WITHHELD] * (len(lines) - 1)))
        return frame._replace(after=frame.between + footer)

    @contextmanager
    def of_faults(self, batch: Batch | None = None) -> Iterator[None]:
        """Takes out of a fault the text that it quotes from an unknown column, or from one that is kept out."""
        try:
            yield
        except FileError as error:
            excerpts = list(error.excerpts) if self._keeps_out or self._is_decrypted else []
            hides_records = self._hides_undeclared or self._is_decrypted
            if hides_records and batch and not batch.sparse and not self._is_declared(batch.names):
                # What was taken for a header may be a record.
                excerpts.append(phrases.listed(batch.names))
            if error.value and (self._is_decrypted or self._is_private(error.column)):
                excerpts.append(phrases.quoted(error.value))
                error.value = None
            for excerpt in filter(None, excerpts):
                error.message, error.remedy = (t.replace(excerpt, WITHHELD) for t in (error.message, error.remedy))
            error.args, error.excerpts = ("\n".join(filter(None, (error.message, error.remedy))),), ()
            raise
