"""Finds a project's spec files, those that they include and those that nothing does, and merges them."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reconciler.errors import SpecProblem, UsageError
from reconciler.files import in_project
from reconciler.spec.documents import Places, read_document
from reconciler.spec.models import Spec
from reconciler.spec.substitution import Substitution

_DECLARING = ("sources", "targets", "templates", "mappings", "notify")
_SECTION = re.compile(rf"""^(?:[{{\s]*["'])?(?:{"|".join(_DECLARING)})["']?\s*:""", re.MULTILINE)


@dataclass
class SpecFiles:
    root: Path
    specs: Path
    """The specs folder or the one spec file, as it was given."""
    paths: list[Path] = field(default_factory=list)
    """All that the specs were read from."""
    _globs: list[str] = field(default_factory=list)
    _known: list[str] = field(default_factory=list)
    """Globs of the files that `include` accounts for, whether or not it takes them."""
    _declared: set[tuple[str, str]] = field(default_factory=set)
    _data_folders: set[str] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        """Where `include` starts."""
        path = self.root / self.specs
        return path if path.is_dir() else path.parent

    def read(self, places: Places, substitution: Substitution) -> dict[str, Any] | None:
        """Returns the merged document, or None if a file is unreadable: what the others refer to may be in it."""
        merged: dict[str, Any] = {}
        files, complete = self._first_files(), True
        while files:
            self.paths += files
            includes: list[tuple[Places, Any]] = []
            for file in files:
                own = Places(problems=places.problems)
                document = read_document(file, self._shown(file), own)
                complete = complete and document is not None
                includes.append((own, (document or {}).pop("include", None)))
                _merge(document or {}, own, merged, places)
            if complete:
                substitution.define(merged.get("variables", {}))
            found = [file for own, globs in includes for file in self._included(globs, own, substitution)]
            complete = complete and not any(key[0] == "include" for own, _ in includes for key in own.faulty)
            seen = {file.resolve() for file in self.paths}
            files = [file for real, file in {file.resolve(): file for file in found}.items() if real not in seen]
        self._declared = {(section, name) for section in _DECLARING for name in merged.get(section, ())}
        return merged if complete else None

    def _first_files(self) -> list[Path]:
        root, specs = self.root, self.specs
        if (root / specs).is_file():
            return [root / specs]
        if files := _yaml_in(root / specs):
            return files
        remedy = "Run `reconciler init PATH` to write one for the files there, or name the project with -C."
        if above := next((folder for folder in root.parents if _yaml_in(folder / specs)), None):
            remedy += f'\nThere are some in the project "{os.path.relpath(above)}".'
        raise UsageError(f'there are no specs in "{specs}".', remedy)

    def _shown(self, file: Path) -> str:
        file = Path(os.path.normpath(file))
        return file.relative_to(self.root).as_posix() if file.is_relative_to(self.root) else str(file)

    def _included(self, globs: Any, own: Places, substitution: Substitution) -> list[Path]:
        taken, left_out = list[Path](), list[Path]()
        for index, written in enumerate(globs if isinstance(globs, list) else filter(None, [globs])):
            key = ("include", index)
            if not isinstance(written, str):
                own.report(key, 'this must be a glob, such as "feeds/*.yaml", or a list of them.')
                continue
            if not written.strip("!"):
                own.report(key, 'a glob is empty. One that starts with ! needs quotes, as in "!old/**".')
                continue
            if (pattern := substitution.with_variables(written, key, own)) is None:
                continue
            # With another value of the variable, it takes another file.
            self._known.append(re.sub(r"\$\{.*?\}", "*", written).removeprefix("!"))
            if pattern.startswith("!"):
                left_out += self._matches(pattern[1:])
            elif found := self._matches(pattern):
                self._globs.append(pattern)
                taken += found
            else:
                own.report(key, f'no YAML file matches "{pattern}". Globs start at "{self._shown(self.folder)}".')
        return [file for file in taken if file not in left_out]

    def _matches(self, pattern: str) -> list[Path]:
        found = [self.folder / name for name in sorted(glob.glob(pattern, root_dir=self.folder, recursive=True))]
        if not glob.has_magic(pattern) and found and found[0].is_dir():
            return _yaml_in(found[0])
        return [path for path in found if _is_yaml(path.name) and not path.is_dir()]

    def report_forgotten(self, document: dict[str, Any], places: Places) -> None:
        """Reports each file in a subfolder that nothing includes, if it declares something that the specs lack."""
        ends = (end for section in ("sources", "targets") for end in document.get(section, {}).values())
        paths = (end.get("path") for end in ends if isinstance(end, dict))
        self._data_folders = {os.path.normpath(in_project(self.root, path)) for path in paths if isinstance(path, str)}
        others = set(self._in_subfolders()) - set(self.paths)
        for pattern in self._known if others else ():
            others -= set(self._matches(pattern))
        declarations = {file: _declarations_in(file) for file in others if file.is_file()}
        # A folder with sources and one of these targets is another project, for --specs. It could not be included.
        projects = {
            file.parent
            for file, own in declarations.items()
            if any(section == "sources" for section, _ in own)
            and any(k[0] == "targets" for k in self._declared & {*own})
        }
        for file, own in declarations.items():
            lacking = next((key for key in own if key not in self._declared), None)
            if lacking and file.parent not in projects:
                folder = file.parent.relative_to(self.folder).as_posix()
                message = (
                    f"this declares {'.'.join(filter(None, lacking))}, but nothing includes it. "
                    f'In {self._shown(self.paths[0])}, add "{folder}/*{file.suffix}" to include. '
                    f'To leave it out, add "!{folder}/**".'
                )
                places.problems.append(SpecProblem(self._shown(file), 0, message))

    def _in_subfolders(self) -> Iterator[Path]:
        """The YAML files below the specs folder, but for hidden ones, data, and those of other projects."""
        top = self.root / self.specs
        if self.root.is_relative_to(os.path.normpath(top)):
            return
        for folder, folders, names in os.walk(top):
            if folder != str(top):
                if "specs" in folders or os.path.basename(folder) == "specs":
                    folders.clear()
                    continue
                yield from (Path(folder, name) for name in names if _is_yaml(name))
            folders[:] = [
                name
                for name in folders
                if not name.startswith(".") and os.path.normpath(f"{folder}/{name}") not in self._data_folders
            ]

    def stamps(self) -> dict[Path, tuple[int, ...]]:
        """These change whenever reading the specs again could give another result."""
        included = (file for pattern in self._globs for file in self._matches(pattern))
        stamps: dict[Path, tuple[int, ...]] = {}
        for file in {*self.paths, *_yaml_in(self.folder), *included, *self._in_subfolders()}:
            with suppress(OSError):
                status = file.stat()
                stamps[file] = status.st_ino, status.st_ctime_ns, status.st_size
        return stamps


def _declarations_in(file: Path) -> list[tuple[str, str]]:
    """Returns each section with each name in it. A file that has other keys than a spec's is data, and has none."""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            start = stream.read(1 << 16)
    except OSError:
        return []
    # Parsing is slow, and most data is told without it.
    if not _SECTION.search(start):
        return []
    if (document := read_document(file, "", Places())) is None:
        return [("mappings", "")] if re.search("^mappings:", start, re.MULTILINE) else []
    sections = (section for section in reversed(_DECLARING) if isinstance(document.get(section), dict))
    is_spec = document.keys() <= Spec.model_fields.keys()
    return [(section, name) for section in sections for name in document[section] if is_spec]


def _is_yaml(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith((".yaml", ".yml"))


def _yaml_in(folder: Path) -> list[Path]:
    paths = folder.glob("*") if os.path.isdir(folder) else ()
    return sorted(path for path in paths if _is_yaml(path.name) and not path.is_dir())


def _merge(document: dict[str, Any], own: Places, merged: dict[str, Any], places: Places) -> None:
    for section, entries in document.items():
        if section not in Spec.model_fields:
            merged[section] = entries
        elif section in ("project", "renamed_from"):
            if merged.setdefault(section, entries) != entries:
                own.report((section,), f"the project has another name at {places.where((section,))}.")
        elif not isinstance(entries, dict | None):
            own.report((section,), "this must be a set of `name: settings` lines.")
        else:
            for name, entry in (entries or {}).items():
                if name in merged.setdefault(section, {}):
                    own.report((section, name), f"this is already declared at {places.where((section, name))}.")
                merged[section].setdefault(name, entry)
    places.lines = own.lines | places.lines
