"""Writes a project's first spec file."""

from pathlib import Path

from reconciler.errors import UsageError


def new_spec_file(root: Path, specs: str, *, overwrite: bool) -> str:
    """Where `init` writes, relative to the project folder."""
    name = specs if specs.lower().endswith((".yaml", ".yml")) else f"{specs.rstrip('/')}/main.yaml"
    if (root / name).exists() and not overwrite:
        raise UsageError(
            f"{name} exists already.",
            "Overwrite it with --force, start in another folder, or use `reconciler guess MAPPING` for one mapping.",
        )
    return name


def write_spec(root: Path, name: str, text: str) -> None:
    try:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}.") from error
