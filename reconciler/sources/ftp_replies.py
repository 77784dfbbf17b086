"""What an FTP server's replies mean."""

import re
import time
from datetime import UTC, datetime

import aioftp

from reconciler.errors import PassingError, SourceError
from reconciler.model import NO_STAMP, Stamp
from reconciler.sources.servers import stamp_by_time

# vsftpd reports a folder that it cannot read as a success, and Pure-FTPd one that it has cut short.
_INCOMPLETE = re.compile(r"failed to open directory|output truncated", re.IGNORECASE)
_DENIED = re.compile(r"denied|privilege|not allowed", re.IGNORECASE)


def is_incomplete(reply: str) -> bool:
    return bool(_INCOMPLETE.search(reply))


def is_denial(reply: str) -> bool:
    """550 stands for both. Some servers name both in one sentence."""
    return bool(_DENIED.search(reply)) and not re.search(r"no such|not (found|exist)", reply, re.IGNORECASE)


def refusal(error: aioftp.StatusCodeError, doing: str, remedy: str = "") -> SourceError:
    code = error.received_codes[-1]
    kind = PassingError if code.matches("4xx") else SourceError
    return kind(f"{doing}: {code} {' '.join(error.info).strip(' -.')}.", remedy)


def facts_in(line: str) -> tuple[dict[str, str], str]:
    facts, _, name = line.partition(" ")
    return dict(fact.partition("=")[::2] for fact in facts.lower().split(";")), name


def stamp_of(facts: dict[str, str]) -> Stamp:
    try:
        size, mtime = int(facts["size"]), datetime.strptime(facts["modify"][:14], "%Y%m%d%H%M%S")
    except (KeyError, ValueError):
        return NO_STAMP
    return stamp_by_time(size, mtime.replace(tzinfo=UTC).timestamp(), time.time())
