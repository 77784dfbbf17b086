"""The envelope of what `--json` prints."""

from typing import Any

from reconciler.engine.report import FORMAT_VERSION
from reconciler.views.terminal import say_json


def say_document(**content: Any) -> None:
    say_json({"format_version": FORMAT_VERSION, **content})
