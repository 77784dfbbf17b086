"""What is known of a file: its stamp, and its content."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

BOOKKEEPING = "_reconciler"
"""The folder of a file target's own records, which no source lists."""
WITHDRAWN = "withdrawn"
"""The folder beside the ledger for downloads of files that their server no longer has."""
LISTINGS = "listings"
"""The folder beside the ledger for what sources remember to list faster. It can be deleted at any time."""


class Stamp(NamedTuple):
    """What a listing tells without reading. Tokens are compared for equality, never for order."""

    token: str
    """Empty where the source has nothing to vouch with."""
    size: int | None
    modified: float = 0
    """The latest that it can have been written to, by this machine's clock. 0 where files appear whole."""
    unsure_for: float = 0
    """For how many more seconds an edit might leave the token as it is, clocks being coarse."""
    mtime: float = 0
    """As the source gives it, for copies to keep. 0 if it gives none."""
    mode: int | None = None
    """The file's permission bits, so that no copy is more readable. None if the source has none."""


NO_STAMP = Stamp("", None)
"""The file is fetched and hashed in every run."""


HEAD_SIZE = 1024


class Unwrapped(NamedTuple):
    """What a compressed, archived or encrypted file holds."""

    sha256: str
    size: int
    head: int | None
    member: str | None = None
    """Its name, if it is the one member of an archive."""


class Checksum(NamedTuple):
    """What a checksum file says of a file."""

    path: str
    digest: str


class ControlFile(NamedTuple):
    table: str
    path: str
    text: str


class Content(NamedTuple):
    """One version of a file: its first `size` bytes."""

    sha256: str
    size: int
    head: int | None
    """A checksum of the first bytes, which rules out most prefixes without reading. None if shorter."""
    stamp: str | None
    """The token that vouches for this content, if any does."""
    grew_from: tuple[str, ...] = ()
    """The SHA-256 of each earlier content that it was compared with and starts with."""
    compared_with: str = ""
    """A hash of those earlier contents, so that the same comparison is not made twice."""
    growing: bool = False
    unwrapped: Unwrapped | None = None
    """Unwrapping is slow, so a plan learns this only of a file that may be a loaded one in another wrapper."""
    checksums: tuple[Checksum, ...] = ()
    control_files: tuple[ControlFile, ...] = ()
    """These two are what its sidecars state. Only a content that has yet to be loaded has them."""

    @property
    def identity(self) -> str:
        """The hash by which the delivery is known."""
        return self.unwrapped.sha256 if self.unwrapped else self.sha256

    @property
    def unwrapped_size(self) -> int:
        return self.unwrapped.size if self.unwrapped else self.size

    @property
    def member(self) -> str | None:
        return self.unwrapped.member if self.unwrapped else None


@dataclass(frozen=True)
class Refuted:
    """Cached in place of a content once a file turns out not to hold what its stamp vouched for."""


class Unready(StrEnum):
    """Why a file's content cannot be known yet, so that it is left for the next run."""

    STILL_WRITTEN = "still being written"
    REMOVED = "removed while it was being read"
