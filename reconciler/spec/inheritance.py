"""How settings go on top of others: a mapping's on its templates', and an override's on its mapping's."""

from typing import Any


def merged(base: Any, own: Any, key: tuple[str, ...] = ()) -> Any:
    """Maps merge, and null takes an inherited key out. Another type of format starts afresh."""
    has_short_form = key == ("format",) or (len(key) in (2, 4) and key[-2] == "columns")
    if has_short_form and (isinstance(base, dict) or isinstance(own, dict)):
        base, own = ({"type": value} if isinstance(value, str) else value for value in (base, own))
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    if key == ("format",) and "type" in base and own.get("type") not in (None, base["type"]):
        return own
    whole = base | {name: merged(base.get(name), value, (*key, name)) for name, value in own.items()}
    return {name: value for name, value in whole.items() if not (value is None and name in base and name in own)}
