"""A project: checked specs, and where they and the ledger are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from reconciler.errors import UsageError
from reconciler.files import in_project
from reconciler.options import did_you_mean
from reconciler.spec.documents import Places
from reconciler.spec.models import Spec
from reconciler.spec.substitution import credentials_in, redact


@dataclass(frozen=True)
class Project:
    folder: Path
    ledger_path: Path
    spec_files: list[Path]
    spec: Spec = field(repr=False)
    places: Places = field(repr=False)
    given_variables: Mapping[str, str] = field(repr=False)
    """Those from the caller that may be saved and sent."""
    withheld_variables: list[str]
    """The names of the caller's others, which a credential, a header or a payload is made from."""
    secrets: Mapping[str, str] = field(repr=False)

    def table_of(self, mapping: str) -> str:
        return self.spec.mappings[mapping].table or mapping

    def where(self, mapping: str, setting: tuple[str, ...]) -> str:
        """The file and line of a mapping's setting, or of the place where it would go."""
        return "{}:{}".format(*self.places.of(("mappings", mapping, *setting)))

    def redact(self, text: str) -> str:
        return redact(text, self._everything_secret)

    @cached_property
    def _everything_secret(self) -> dict[str, str]:
        return dict.fromkeys(credentials_in(self.spec), "***") | dict(self.secrets)

    def hide(self, path: str) -> str:
        """A URL's path as it is stored and shown: with placeholders for its secrets, so that they can change."""
        return redact(path, self.secrets)

    def reveal(self, path: str) -> str:
        values = {placeholder: secret for secret, placeholder in self.secrets.items()}
        return re.sub(r"\$\{[^}]*\}", lambda found: values.get(found[0], found[0]), path)

    def path(self, written: str) -> Path:
        return in_project(self.folder, written)

    def require_mapping(self, name: str) -> None:
        if name not in self.spec.mappings:
            known = list(self.spec.mappings)
            hint = did_you_mean(name, known) or f" The mappings are: {', '.join(known) or 'none'}."
            raise UsageError(f'there is no mapping "{name}".{hint}')

    @property
    def rejects_folder(self) -> Path:
        return self.ledger_path.parent / "rejects"

    @property
    def downloads_folder(self) -> Path:
        return self.ledger_path.parent / "downloads"

    @property
    def sent_folder(self) -> Path:
        return self.ledger_path.parent / "sent"
