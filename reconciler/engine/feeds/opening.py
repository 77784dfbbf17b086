"""Opens a project's sources and makes its feeds, which never list what the project writes."""

import os
import posixpath
from contextlib import AsyncExitStack
from pathlib import Path

from reconciler.engine.feeds.downloads import Downloads
from reconciler.engine.feeds.feed import Feed
from reconciler.files import database_files
from reconciler.model import WITHDRAWN
from reconciler.sources import Surroundings
from reconciler.spec.models import Mapping
from reconciler.spec.placeholders import Template
from reconciler.spec.project import Project

_REST_OF_A_FOLDER = "*/*"


def open_feeds(project: Project, downloads: Downloads, parallelism: int, resources: AsyncExitStack) -> dict[str, Feed]:
    """The sources close with `resources`."""
    written = written_paths(project)
    state = project.ledger_path.parent
    surroundings = Surroundings(project.folder, downloads.scratch, parallelism, written, project.reveal, state)
    used = {mapping.source for mapping in project.spec.mappings.values()}
    sources = {name: project.spec.sources[name].open(surroundings) for name in used}
    addresses = [(os.path.realpath(path), "") for path in written]
    for mapping in project.spec.mappings.values():
        for folder in _local_folders(project, mapping):
            if folder.names_a_series:
                addresses.append((os.path.realpath(project.path(folder.fixed_start)), _REST_OF_A_FOLDER))
        move_to = mapping.after and mapping.after.move_to
        if move_to and not project.spec.sources[mapping.source].is_local:
            start, rest = (
                (move_to.fixed_start, _REST_OF_A_FOLDER) if move_to.names_a_series else (move_to.fixed_folder, "")
            )
            addresses.append((sources[mapping.source].root + posixpath.normpath(start), rest))
    for source in sources.values():
        resources.push_async_callback(source.close)
    feeds = {
        name: Feed(project, name, sources[mapping.source], addresses, downloads)
        for name, mapping in sorted(project.spec.mappings.items())
    }
    for feed in feeds.values():
        root = feed.source.root
        feed.neighbours = [
            other
            for other in feeds.values()
            if root.startswith(other.source.root) or other.source.root.startswith(root)
        ]
    return feeds


def written_paths(project: Project) -> list[Path]:
    paths = [
        project.folder / "state",
        project.rejects_folder,
        project.downloads_folder,
        project.sent_folder,
        project.ledger_path.parent / WITHDRAWN,
        *database_files(project.ledger_path),
        *project.spec_files,
    ]
    for target in project.spec.targets.values():
        paths += target.local_paths(project.folder)
    for mapping in project.spec.mappings.values():
        folders = (folder.fixed_folder for folder in _local_folders(project, mapping) if not folder.names_a_series)
        paths += [project.path(folder) for folder in folders if folder]
    return paths


def _local_folders(project: Project, mapping: Mapping) -> list[Template]:
    move_to = mapping.after.move_to if mapping.after and project.spec.sources[mapping.source].is_local else None
    return [folder for folder in (move_to, mapping.success_dir, mapping.error_dir) if folder]
