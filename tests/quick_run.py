"""Which tests run without `--all`."""


def is_quick(config):
    """Tests that are asked for by name run in full."""
    option = config.option
    return not (option.all or option.long or option.file_or_dir or option.keyword or option.markexpr or option.lf)


def pick(tests):
    """Keeps each test that covers something which no other that is kept does. Slow tests come last."""
    covered, picked = set(), set()
    for test in sorted(tests, key=_is_slow):
        if new := _covers(test) - covered:
            covered |= new
            picked.add(test)
    return picked


def _is_slow(test):
    """Every test that needs an installed server, a tool or the public test data has `require`."""
    return "require" in test.fixturenames or test.get_closest_marker("slow") is not None


def _covers(test):
    """Its file or class, each variant of a fixture that it uses, and its own function unless that is slow."""
    cases = {name.strip() for mark in test.iter_markers("parametrize") for name in _names(mark.args[0])}
    variants = test.callspec.params if hasattr(test, "callspec") else {}
    fixtures = {(name, repr(variants.get(name))) for name in test.fixturenames if name not in cases}
    return {test.parent, *fixtures, *([] if _is_slow(test) else [test.function])}


def _names(names):
    return names.split(",") if isinstance(names, str) else names
