"""Tells from an XPath's text how much of a document it can look at. When in doubt, the answer is all of it."""

import re
from collections.abc import Collection

from reconciler.formats.xml.paths import names_in, steps_of

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_CONDITION = re.compile(r"\[([^][]*)\]")
_OUTWARD = re.compile(r"\.\.|::|\b(?:id|lang)\s*\(|(?:^|[(\[,|=<>+!]|\s(?:and|or|div|mod|[-*]))\s*/")
_STEP = r"(?:[\w.:-]*\*|[^\W\d][\w.:-]*)(?:\[[^][]*\])*"
_STEPS = re.compile(rf"(?:\.?//?)?{_STEP}(?://?{_STEP})*")
_TEST = re.compile(r".*[=<>].*|(?:not|contains|starts-with)\(.*\)|@?[^\W\d][\w.:/@-]*", re.DOTALL)
_OF_ATTRIBUTES = re.compile(r"(?:@[\w.:-]+|\b(?:and|or|not|contains|starts-with)\b|\d[\d.]*|[\s=!<>(),'])*")


def stays_within(path: str) -> bool:
    """Whether it looks only at the element that it starts from, and at what that holds."""
    return not _OUTWARD.search(_QUOTED.sub("''", path))


def selects_piecewise(root: str, long_names: Collection[str]) -> bool:
    """Whether it selects an element for just what the element holds, and for the tags around it."""
    for path in _QUOTED.sub("''", root).split("|"):
        if "::" in path or not _STEPS.fullmatch(path.strip()):
            return False
        for step in re.findall(_STEP, path):
            name = step.partition("[")[0].rpartition(":")[2]
            for condition in map(str.strip, _CONDITION.findall(step)):
                is_by_place = not _TEST.fullmatch(condition) or re.search(r"(position|last)\s*\(", condition)
                may_be_cut = (name == "*" or name in long_names) and not _OF_ATTRIBUTES.fullmatch(condition)
                if is_by_place or may_be_cut or not stays_within(condition):
                    return False
    return True


def needs_only(path: str, left_out: Collection[str], long_names: Collection[str]) -> bool:
    """Whether it finds the same without the elements that are `left_out`, which long elements held."""
    bare = _QUOTED.sub("''", path.strip())
    steps = steps_of(re.sub(r"^(?:/|(?:\.\./)+)", "", _CONDITION.sub("", bare)))
    conditions = " ".join(_CONDITION.findall(bare))
    if not steps or not stays_within(conditions) or re.search(r"\*|//|(?<!\w)\.|(?<!last)\(\s*\)", conditions):
        return False
    is_attribute, _, last = steps[-1]
    read_whole = [*names_in(re.sub(r"@[\w.:-]+", "", conditions)), *([] if is_attribute else [last])]
    passed = [name for is_attribute, _, name in steps if not is_attribute]
    return not any(name in left_out for name in (*passed, *read_whole)) and not any(n in long_names for n in read_whole)
