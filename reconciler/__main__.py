"""Starts the command."""

import gc
import sys


def main() -> None:
    # Imports and plans make many objects and few cycles, so collecting often only costs time.
    gc.set_threshold(500_000, 50, 100)
    try:
        # Imported here, since it takes long enough for a Ctrl-C to land in it.
        from reconciler import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit("Error: interrupted.")


if __name__ == "__main__":
    main()
