"""Asking before a change."""

import signal
import sys

from reconciler.cli.signals import handling_signals
from reconciler.errors import UsageError


def require_terminal(command: str) -> None:
    if not sys.stdin or not sys.stdin.isatty():
        saved = ", or apply a plan saved with `reconciler plan --out FILE`" * (command == "apply")
        raise UsageError(
            f"{command} needs approval, and there is no terminal to ask on.", f"Pass --auto-approve{saved}."
        )


def ask(question: str) -> bool:
    """Ctrl-C and the end of input mean no."""
    sys.stdout.flush()
    try:
        with handling_signals(signal.default_int_handler):
            sys.stderr.write(f"{question} [y/N] ")
            sys.stderr.flush()
            return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        sys.stderr.write("\n")
        return False
