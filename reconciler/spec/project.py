"""A project: checked specs, and where they and the ledger are."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from reconciler import phrases
from reconciler.errors import SpecError, UsageError
from reconciler.files import in_project
from reconciler.options import did_you_mean
from reconciler.overrides import FileOverrides
from reconciler.spec.documents import Key, Places
from reconciler.spec.files import SpecFiles
from reconciler.spec.models import Output, Spec
from reconciler.spec.placeholder_checks import lists_used_by
from reconciler.spec.substitution import Ingredients, credentials_in, labels_of, redact


@dataclass(frozen=True)
class Project:
    folder: Path
    ledger_path: Path
    files: SpecFiles = field(repr=False)
    spec: Spec = field(repr=False)
    places: Places = field(repr=False)
    given_variables: Mapping[str, str] = field(repr=False)
    """Those from the caller that may be saved and sent."""
    withheld_variables: list[str]
    """The names of the caller's others, which a credential, a header or a payload is made from."""
    secrets: Mapping[str, str] = field(repr=False)
    """By the placeholder that is shown for each."""
    made_from: Mapping[Key, Ingredients] = field(repr=False)
    unset_secrets: Mapping[Key, str] = field(repr=False)
    """The settings that have a stand-in for a secret, each with the reason."""
    document: Mapping[str, Any] = field(repr=False)
    """The specs with their templates written out, and their placeholders as they were typed."""
    plain_variables: Mapping[str, str] = field(repr=False)
    """The values of the variables that may be shown."""

    @property
    def spec_files(self) -> list[Path]:
        return self.files.paths

    def require_secrets(self, parts: Iterable[Key]) -> None:
        """Raises `SpecError` if one of these parts of the specs lacks a secret."""
        places, wanted = self.places.without_problems(), set(parts)
        for key, reason in self.unset_secrets.items():
            if any(key[:length] in wanted for length in range(1, len(key) + 1)):
                places.report(key, reason)
        if problems := places.all_problems():
            raise SpecError(problems)

    @property
    def targets_with_secrets(self) -> set[str]:
        """Those that lack none, nor does the target that keeps their receipts."""
        lacking = {key[1] for key in self.unset_secrets if key[0] == "targets"}
        return {name for name, target in self.spec.targets.items() if not lacking & {name, target.receipts_target}}

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The mappings that each name and each tag stands for."""
        labels: dict[str, list[str]] = {}
        for name, mapping in sorted(self.spec.mappings.items()):
            for label in (name, *mapping.tags):
                labels.setdefault(label, []).append(name)
        return labels

    def labelled(self, wanted: Collection[str], among: Iterable[str] | None = None) -> list[str]:
        """Returns the mappings that these names, tags or globs stand for. None at all stand for every mapping."""
        labels = self.labels
        # A name that has brackets or stars stands only for itself.
        found = (own for w in wanted for own in ([w] if w in labels else (k for k in labels if fnmatchcase(k, w))))
        names = {name for label in found for name in labels[label]}
        return [
            name for name in (sorted(self.spec.mappings) if among is None else among) if name in names or not wanted
        ]

    def unknown_label(self, wanted: Iterable[str]) -> str | None:
        """Returns the message for the first name, tag or glob that stands for no mapping."""
        for label in (label for label in wanted if not self.labelled([label])):
            known = sorted(self.labels)
            hint = did_you_mean(label, known) or f" There are: {phrases.listed(known) or 'none'}."
            return f'there is no mapping or tag "{label}".{hint}'
        return None

    def has_variable_target(self, mapping: str) -> bool:
        """Whether a placeholder picks the mapping's target, as between dev and prod."""
        return ("mappings", mapping, "target") in self.made_from

    def table_of(self, mapping: str) -> str:
        """Returns the first of a mapping's tables."""
        return next(iter(self.outputs_of(mapping)))

    def outputs_of(self, mapping: str) -> dict[str, Output]:
        """Returns a mapping's outputs in order, by the name of their table."""
        return self._outputs[mapping]

    @cached_property
    def _outputs(self) -> dict[str, dict[str, Output]]:
        return {name: {o.table or name: o for o in mapping.outputs} for name, mapping in self.spec.mappings.items()}

    def file_overrides(self, name: str) -> list[FileOverrides]:
        """Returns what the source, and then the target, change in a mapping's settings for each file."""
        mapping = self.spec.mappings[name]
        source, target = self.spec.sources.get(mapping.source), self.spec.targets.get(mapping.target)
        found = (end.file_overrides(self.folder, mapping, target) for end in (source, target) if end)
        return [overrides for overrides in found if overrides]

    def where(self, mapping: str, setting: tuple[str, ...], path: str | None = None) -> str:
        """The file and line of a mapping's setting, or of where it would go. A path's overrides come first."""
        for index, override in reversed(list(enumerate(self.spec.mappings[mapping].overrides if path else ()))):
            key: Key = ("mappings", mapping, "overrides", index, *setting)
            if setting[0] in override.settings and override.takes(path or ""):
                return self.places.where(key)
        return self.places.where(("mappings", mapping, *setting))

    def redact(self, text: str) -> str:
        return redact(text, self._everything_secret)

    @cached_property
    def _everything_secret(self) -> dict[str, str]:
        labels = dict.fromkeys(credentials_in(self.spec), "***") | labels_of(self.secrets)
        # A server may quote them back as they were in its URL.
        spellings = (partial(spell, errors="surrogateescape") for spell in (quote, quote_plus))
        return {spell(secret): label for spell in spellings for secret, label in labels.items()} | labels

    def secrets_in_paths(self, mapping: str) -> dict[str, str]:
        """Those that its `files` can be made from. Any other is in one of its paths only by chance."""
        own = {("mappings", mapping, "files"), ("mappings", mapping, "items")}
        lists = {("lists", name) for name in lists_used_by(self.spec.mappings[mapping])}
        used = (found for key, found in self.made_from.items() if key[:3] in own or key[:2] in lists)
        return {label: secret for found in used for label, secret in found.secrets.items()}

    def reveal(self, path: str) -> str:
        """A URL's path is stored and shown with placeholders for its secrets, so that they can change."""
        return re.sub(r"\$\{[^}]*\}", lambda found: self.secrets.get(found[0], found[0]), path)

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

    def rejects_folder_of(self, mapping: str) -> Path:
        return self.rejects_folder / quote(mapping, safe=" ").replace(".", "%2E")

    @property
    def downloads_folder(self) -> Path:
        return self.ledger_path.parent / "downloads"

    @property
    def sent_folder(self) -> Path:
        return self.ledger_path.parent / "sent"
