"""Which names a commit may take. It is too late to find out afterwards, when its steps have to succeed."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from reconciler.errors import RefusedError
from reconciler.files import LONGEST_NAME
from reconciler.model import BOOKKEEPING
from reconciler.targets.files.log import Output
from reconciler.targets.files.staging import Steps, content_of, contents_of
from reconciler.targets.storage import Storage, checked
from reconciler.targets.storage.requests import side_by_side

_PROBES_BEFORE_LISTING = 4


def valid(name: str) -> str:
    if checked(name).partition("/")[0].lower() == BOOKKEEPING:
        raise RefusedError(f'"{name}" would be among the target\'s own records.', "Set target_path, or exclude it.")
    if len(name) > LONGEST_NAME // 4 and max(len(part.encode()) for part in name.split("/")) > LONGEST_NAME:
        raise RefusedError(f'"{name}" is too long: a file or folder has a name of at most {LONGEST_NAME} bytes.')
    return name


def folders_of(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


class Listings:
    """Answers questions about names from listings, and lists each folder only once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._listed: dict[str, Mapping[str, int | None]] = {}

    def prepare(self, names: Iterable[str]) -> None:
        """Lists these names' folders side by side."""

        def list_folder(folder: str) -> None:
            # A refusal is for whoever asks about a name in that folder.
            with suppress(RefusedError):
                self._listed[folder] = self._storage.list(folder)

        if self._storage.requests_at_once > 1:
            folders = {name.rpartition("/")[0] for name in names}
            side_by_side(self._storage, list_folder, folders - self._listed.keys())

    def _beside(self, name: str) -> tuple[Mapping[str, int | None], str]:
        folder, _, last = name.rpartition("/")
        if folder not in self._listed:
            self._listed[folder] = self._storage.list(folder)
        return self._listed[folder], last

    def has(self, name: str) -> bool:
        listed, last = self._beside(name)
        return last in listed

    def size_of(self, name: str) -> int | None:
        """Returns None unless the name is that of a file."""
        listed, last = self._beside(name)
        return listed.get(last)


class Names:
    """Builds up one commit's steps."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.steps = Steps()
        self.left_alone: list[str] = []
        """Outputs that someone else has changed."""
        self._listings = Listings(storage)
        self._probes = 0
        self._vacated: set[str] = set()
        self._claimed: set[str] = set()
        self._folders: set[str] = set()
        self._unplaced: set[str] = set()
        self._locations: dict[str, str] = {}
        self._contents: dict[str, str | None] = {}

    def carry(self, left: Steps) -> None:
        """Takes on the steps that earlier commits could not take."""
        self.steps.park |= left.park
        self.steps.remove |= left.remove
        self.steps.place |= left.place
        self.steps.mappings |= left.mappings
        self.steps.sequences += left.sequences
        self._unplaced.update(left.place)
        self._vacated.update(map(self._key, (*left.park, *left.remove)))
        self._claimed.update(map(self._key, left.place))

    def withdraw(self, name: str) -> bool:
        """Removes a staged file that an earlier commit could not move to this name. Returns whether there was one."""
        if name not in self._unplaced:
            return False
        self._unplaced.remove(name)
        self._claimed.discard(self._key(name))
        sha256, staged = self.steps.place.pop(name)
        location = next((old for old, (_, parked) in self.steps.park.items() if parked == staged), staged)
        self.steps.park.pop(location, None)
        self.steps.remove[location] = sha256
        self._locations[name] = location
        return True

    def location(self, name: str) -> str:
        """Returns the path at which a vacated output's content can be read."""
        return self._locations.get(name, name)

    @cached_property
    def _ignores_case(self) -> bool:
        return self._storage.is_local and bool(self._storage.list(BOOKKEEPING.upper()))

    def _key(self, name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold() if self._ignores_case else name

    def prepare_to_vacate(self, names: Iterable[str]) -> None:
        """Finds out side by side what these files hold."""
        if self._storage.requests_at_once > 1:
            self._contents |= contents_of(self._storage, set(names))

    def prepare_to_claim(self, names: Iterable[str]) -> None:
        if self._storage.requests_at_once > 1 and len(wanted := list(names)) > _PROBES_BEFORE_LISTING:
            self._probes += len(wanted)
            self._listings.prepare(each for name in wanted for each in (name, *folders_of(name)))

    def vacate(self, output: Output, *, even_if_altered: bool = False) -> bool:
        """Adds a step that removes the output, unless someone has changed it. Returns whether there is such a step."""
        if self.withdraw(output.name) or self.location(output.name) in self.steps.remove:
            return True
        name = output.name
        found = self._contents.pop(name) if name in self._contents else content_of(self._storage, name)
        if found and (found == output.sha256 or even_if_altered):
            self.steps.remove[output.name] = found
            self._vacated.add(self._key(output.name))
        elif found is not None:
            self.left_alone.append(output.name)
        return output.name in self.steps.remove

    def take_over(self, output: Output) -> bool:
        """Vacates an output whose content is needed. Returns False if it is gone, and raises if it was changed."""
        is_there = self.vacate(output)
        if not is_there and output.name in self.left_alone:
            raise self._taken(output.name)
        return is_there

    def park(self, output: Output, staged: str) -> None:
        """Moves a vacated output to staging instead of removing it."""
        location = self.location(output.name)
        self.steps.park[location] = (self.steps.remove.pop(location), staged)

    def claim(self, name: str, staged: Output) -> Output:
        key = self._key(valid(name))
        folders = [folder for folder in folders_of(key) if folder not in self._folders] if "/" in key else []
        if key in self._claimed or key in self._folders or self._claimed.intersection(folders):
            raise RefusedError(f'"{name}" in the target clashes with the name of another file.', "Rename one.")
        if not self._vacated or self._vacated.isdisjoint((key, *folders_of(key))):
            if self._exists(name):
                raise self._taken(name)
            # On a local disk, looking for the name has already found any file that is in the way.
            if not self._storage.is_local:
                for folder in folders:
                    if self._listings.size_of(folder) is not None:
                        raise RefusedError(f'"{name}" cannot be written, as "{folder}" in the target is a file.')
        self._claimed.add(key)
        self._folders.update(folders)
        self.steps.place[name] = (staged.sha256, staged.name)
        return Output(name, *staged[1:])

    def _exists(self, name: str) -> bool:
        """Asks about the first few names one by one. After that, listing a remote folder takes fewer requests."""
        self._probes += 1
        if self._storage.is_local or self._probes <= _PROBES_BEFORE_LISTING:
            return self._storage.has(name)
        return self._listings.has(name)

    def _taken(self, name: str) -> RefusedError:
        how, remedy = "was not written by reconciler", "Move that one away."
        if name in self.left_alone:
            how, remedy = "has been changed since reconciler wrote it", "Move it away, or replace it with --repair."
        return RefusedError(f'"{name}" in the target {how}, so it is left alone.', remedy)
