"""Which paths a mapping takes today, once its items and dates are filled in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote

from reconciler import phrases
from reconciler.errors import SourceError
from reconciler.files import ASIDE_NAMES
from reconciler.model import BOOKKEEPING
from reconciler.sources import SourceOptions
from reconciler.sources.selection import Selection, literal_glob
from reconciler.spec.models import Mapping
from reconciler.spec.placeholders import PlaceholderError
from reconciler.spec.scope import Scope


class Choice:
    """`hide` replaces the secrets in a path that has to be asked for by name."""

    def __init__(
        self,
        mapping: Mapping,
        source: SourceOptions,
        scope: Scope,
        items: Sequence[str],
        unlisted: Iterable[str],
        hide: Callable[[str], str],
    ) -> None:
        self._scope = scope
        self._source = source
        self._scopes: dict[str, Scope] = {}
        self._wild: dict[str, Scope] = {}
        try:
            for template in mapping.files:
                for each in scope.for_each(template, items):
                    path = template.fill(each, _inert if source.has_queries else str)
                    if template.names:
                        _check(hide(path), is_url=source.has_queries)
                    glob = template.fill(each, literal_glob) if source.can_list else hide(path)
                    is_wild = source.can_list and glob != literal_glob(path)
                    (self._wild if is_wild else self._scopes).setdefault(glob, each)
        except PlaceholderError as error:
            raise SourceError(f"its files cannot be worked out: {error}") from None
        self.globs = [*self._scopes, *self._wild]
        markers = [mapping.ready_marker.as_glob()] if mapping.ready_marker else []
        excluded = [*mapping.exclude, *markers, BOOKKEEPING, ASIDE_NAMES, *(f"./{glob}" for glob in unlisted)]
        self.selection = Selection(
            self.globs,
            excluded,
            mapping.exclude_regex,
            # A plain copy of a folder has its hidden files too, but `after` would take one from under its writer.
            pass_over_temporary=not mapping.is_raw or mapping.after is not None,
            exact=not source.can_list,
        )
        self._is_bound = any(template.names for template in mapping.files)
        self._matchers: list[tuple[Selection, Scope]] | None = None

    def scope_of(self, path: str, name: str) -> Scope:
        """With the item and the date of the first pattern that takes the path."""
        scope = self._scope
        if self._is_bound:
            scope = self._scopes.get(literal_glob(path) if self._source.can_list else path) or self._first_match(path)
        return replace(scope, path=name)

    def _first_match(self, path: str) -> Scope:
        if self._matchers is None:
            self._matchers = [(Selection([glob]), scope) for glob, scope in (self._scopes | self._wild).items()]
        return next((scope for selection, scope in self._matchers if selection.covers(path)), self._scope)


def _inert(text: str) -> str:
    """Or an item that reads `${env.NAME}` would be taken for a hidden secret, and have it put in its place."""
    return text.replace("${", "$%7B")


def _check(path: str, *, is_url: bool) -> None:
    own = path.partition("?")[0] if is_url else path
    steps = [unquote(step) if is_url else step for step in own.split("/")]
    if own.startswith("/") or ".." in steps:
        raise PlaceholderError(f"{phrases.quoted(path)} would leave the source.")
    if not is_url and set(steps) <= {"", "."}:
        raise PlaceholderError(f"{phrases.quoted(path)} names no file.")
