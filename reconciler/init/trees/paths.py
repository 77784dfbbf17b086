"""Spells the way to a node as a JSONPath or an XPath."""

import json
from abc import ABC, abstractmethod
from itertools import pairwise

from reconciler.formats.outline import Kind, Node
from reconciler.init.trees.cut import Way, shared_length


class Paths(ABC):
    @abstractmethod
    def root(self, way: Way, start: int = 0) -> str:
        """The records at the end of a way. `start` is the length of the way to their parent, if they have one."""

    @abstractmethod
    def outward(self, record: Way, value: Way) -> str:
        """A value around the records, from one of them."""

    @abstractmethod
    def within(self, way: Way, start: int) -> str:
        """A node, from the record whose way has the length `start`."""

    @abstractmethod
    def item(self, way: Way, start: int, index: int) -> str:
        """The value of one item of a list, counted from 0."""


def _without_start(steps: str) -> str:
    """A JSONPath that starts with a plain name needs no `$.`."""
    return steps[1:] if steps.startswith(".") and not steps.startswith(".*") else f"${steps}"


class JsonPaths(Paths):
    def root(self, way: Way, start: int = 0) -> str:
        path = "" if start else "$" + "[*]" * (way[0].is_array and len(way) > 1)
        for holder, node in pairwise(way[max(0, start - 1) :]):
            # A name that leads to an array stands for its items.
            path += self._step(holder, node) + "[*]" * (node.is_array and (node is not way[-1] or not node.name))
        return _without_start(path.removeprefix("$"))

    def outward(self, record: Way, value: Way) -> str:
        shared = shared_length(record, value)
        levels = sum((node.kind is not Kind.ITEMS) + node.is_array + node.is_columnar for node in record[shared:])
        # An array on the way has one item.
        steps = (
            self._step(*pair) + "[0]" * (pair[1].is_array and pair[1] is not value[-1])
            for pair in pairwise(value[shared - 1 :])
        )
        return "^" * levels + "".join(steps)

    def within(self, way: Way, start: int) -> str:
        return _without_start("".join(self._step(*pair) for pair in pairwise(way[max(0, start - 1) :])))

    def item(self, way: Way, start: int, index: int) -> str:
        inner = "".join(self._step(way[-1], only) for only in way[-1].within.values())
        return f"{self.within(way, start)}[{index}]{inner}"

    def _step(self, holder: Node, node: Node) -> str:
        if node.kind is Kind.KEYS and len(holder.within) > 1:
            fields = [inner for inner in node.within.values() if inner.name]
            return f"[?@{self._step(node, max(fields, key=lambda inner: inner.holders))}]" if fields else ".*"
        if node.kind is not Kind.FIELD:
            return {Kind.KEYS: ".*", Kind.ITEMS: "", Kind.INDEX: f"[{node.name}]"}[node.kind]
        is_plain = node.name.isascii() and node.name.isidentifier()
        return f".{node.name}" if is_plain else f"[{json.dumps(node.name, ensure_ascii=False)}]"


class XmlPaths(Paths):
    def root(self, way: Way, start: int = 0) -> str:
        return self.within(way, start) if start else f"/{way[0].name}/{self.within(way, 1)}".rstrip("/")

    def outward(self, record: Way, value: Way) -> str:
        shared = shared_length(record, value)
        return "../" * (len(record) - shared) + self.within(value, shared)

    def within(self, way: Way, start: int) -> str:
        return "/".join(self._step(*pair) for pair in pairwise(way[max(0, start - 1) :]))

    def item(self, way: Way, start: int, index: int) -> str:
        inner = "".join(f"/{self._step(way[-1], only)}" for only in way[-1].within.values() if not way[-1].values)
        return f"{self.within(way, start)}[{index + 1}]{inner}"

    def _step(self, holder: Node, node: Node) -> str:
        """A name matches in any namespace, so more is needed only where two elements share one."""
        if node.kind is Kind.ATTRIBUTE:
            return f"@{node.name}"
        if sum(other.name == node.name and other.kind is node.kind for other in holder.within.values()) == 1:
            return node.name
        if node.prefix:
            return f"{node.prefix}:{node.name}"
        return f"{node.name}[namespace-uri(){'=' if node.prefix is None else '!='}namespace-uri(..)]"
