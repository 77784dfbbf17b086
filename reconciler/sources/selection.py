"""Which paths a mapping takes: globs, exclusions, and the names that wildcards pass over."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

_TEMPORARY_STARTS = (".", "~$", "_SUCCESS")
_TEMPORARY_ENDS = (".part", ".partial", ".filepart", ".crdownload", ".tmp", "._copying_", "_$folder$")
_NOT_HIDDEN = r"(?!\.|~\$|_SUCCESS\Z)"
_NOT_UNFINISHED = "(?i:" + "".join(f"(?<!{re.escape(end)})" for end in _TEMPORARY_ENDS) + ")"
_GLOB_PIECE = re.compile(r"\*+|\?|\[!?\]?[^\]]*\]|.", re.DOTALL)
_EXTENSIONS = re.compile(r"(?:\.[A-Za-z0-9]{1,8}){1,2}$")


class Selection:
    """`*`, `?` and `[a-z]` match within a name and `**` across folders. Extensions match in any case."""

    def __init__(
        self,
        globs: Sequence[str],
        exclude: Sequence[str] = (),
        exclude_regex: Sequence[str] = (),
        *,
        pass_over_temporary: bool = True,
        exact: bool = False,
    ) -> None:
        """With `exact`, the globs are paths, for a source that cannot list."""
        self._exact = dict.fromkeys(globs) if exact else None
        self._globs = () if exact else tuple(globs)
        self._is_careful = pass_over_temporary
        self.exclusions = tuple(exclude), tuple(exclude_regex), pass_over_temporary
        self._taken = _any_of(_path_regex(glob, careful=pass_over_temporary) for glob in self._globs)
        # As in .gitignore, an exclusion without a slash applies at any depth, and takes in a whole folder.
        patterns = [_path_regex(glob, careful=False) for glob in exclude if "/" in glob.rstrip("/")]
        if names := [_path_regex(glob, careful=False) for glob in exclude if "/" not in glob.rstrip("/")]:
            patterns.append(f"{_folder_step('**', careful=False)}(?:{'|'.join(names)})")
        self._excluded = _any_of(f"{pattern}(?:/.*)?" for pattern in patterns)
        self._exclude_regex = [re.compile(pattern) for pattern in exclude_regex]

    @staticmethod
    def union(selections: Sequence["Selection"]) -> "Selection":
        """Covers what any of them does. They have the same `exclusions`."""
        exclude, exclude_regex, is_careful = selections[0].exclusions
        globs = dict.fromkeys(glob for selection in selections for glob in selection._globs)
        return Selection(list(globs), exclude, exclude_regex, pass_over_temporary=is_careful)

    @cached_property
    def _named(self) -> re.Pattern[str]:
        return _any_of(_path_regex(glob, careful=False) for glob in self._globs)

    @cached_property
    def _folders(self) -> re.Pattern[str]:
        return _any_of(_folder_regex(glob, careful=self._is_careful) for glob in self._globs)

    def matching(self, paths: Iterable[str]) -> Iterator[str]:
        """Returns those that it covers among the paths that a union with it covers."""
        if len(self._globs) == 1:
            # Looking for the glob's plain text rules out most paths several times faster than matching them.
            name = _EXTENSIONS.sub("", "/".join(_segments(self._globs[0])))
            for text in filter(None, re.split(r"\[.*\]|\*\*/|[*?]", name, flags=re.DOTALL)):
                paths = [path for path in paths if text in path]
        return filter(self._taken.fullmatch, paths)

    @property
    def paths(self) -> list[str]:
        return [path for path in self._exact or () if not self.excludes(path)]

    def covers(self, path: str) -> bool:
        if self._exact is not None:
            return path in self._exact and not self.excludes(path)
        # This runs for every listed file, so it spares the call of `excludes` where it can.
        if not self._taken.fullmatch(path) or self._excluded.fullmatch(path):
            return False
        return not (self._exclude_regex and self.excludes(path))

    def passes_over(self, path: str) -> bool:
        """Whether a path that is not covered would be, but for its hidden or temporary name."""
        return bool(self._named.fullmatch(path)) and not self.excludes(path)

    def may_hold(self, folder: str) -> bool:
        """Whether a listing has to descend into this folder."""
        return bool(self._folders.fullmatch(f"{folder}/")) and not self._excluded.fullmatch(folder)

    def has_use_for(self, path: str) -> bool:
        """Whether a listed name could matter, when it is not yet known to be a file or a folder."""
        return self.passes_over(path) or self.may_hold(path)

    def excludes(self, path: str) -> bool:
        return bool(self._excluded.fullmatch(path)) or any(r.search(path) for r in self._exclude_regex)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns) or "(?!)", re.DOTALL)


def _segments(glob: str) -> list[str]:
    segments = [segment for segment in glob.split("/") if segment not in ("", ".")]
    return [*segments, "*"] if segments[-1:] == ["**"] else segments or ["*"]


def _path_regex(glob: str, *, careful: bool) -> str:
    *folders, name = _segments(glob)
    extensions = _EXTENSIONS.search(name)
    stem, ending = (name[: extensions.start()], extensions[0]) if extensions else (name, "")
    pattern = _name_regex(stem, careful=careful and not name.startswith(_TEMPORARY_STARTS))
    if ending:
        pattern += f"(?i:{re.escape(ending)})"
    elif careful and not name.lower().endswith(_TEMPORARY_ENDS):
        pattern += _NOT_UNFINISHED
    return "".join(_folder_step(folder, careful=careful) for folder in folders) + pattern


def _folder_regex(glob: str, *, careful: bool) -> str:
    pattern = ""
    for folder in reversed(_segments(glob)[:-1]):
        pattern = f"(?:{_folder_step(folder, careful=careful)}{pattern})?"
    return pattern


def _folder_step(folder: str, *, careful: bool) -> str:
    if folder == "**":
        return f"(?:{_name_regex('*', careful=careful)}/)*"
    return _name_regex(folder, careful=careful and not folder.startswith(_TEMPORARY_STARTS)) + "/"


def _name_regex(glob: str, *, careful: bool) -> str:
    pattern = _NOT_HIDDEN if careful else ""
    for piece in _GLOB_PIECE.findall(glob):
        if piece.startswith("*"):
            pattern += "[^/]*"
        elif piece == "?" or len(piece) > 1:
            pattern += "(?!/)" + fnmatch.translate(piece)[: -len(r"\Z")]
        else:
            pattern += re.escape(piece)
    return pattern


def named_by(globs: Sequence[str]) -> Callable[[str], bool]:
    """For globs that a user types. A path as it is printed names its file too, even if it has brackets."""
    selection = Selection(globs, pass_over_temporary=False)
    return lambda path: path in globs or selection.covers(path)


def literal_glob(path: str) -> str:
    """Returns the glob that matches just this path."""
    return re.sub(r"([*?[])", r"[\1]", path)
