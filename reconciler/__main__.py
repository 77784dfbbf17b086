"""Starts the command, and ends its process."""

import atexit
import gc
import os
import sys


def main() -> None:
    # Imports and plans make many objects and few cycles, so collecting often only costs time.
    gc.set_threshold(500_000, 50, 100)
    status: int | None = None

    @atexit.register
    def skip_teardown() -> None:
        """Registered first, so it runs last. Taking every module apart would add a twentieth to a small apply."""
        if status is not None:
            sys.stderr.flush()
            os._exit(status)

    try:
        # Imported here, since it takes long enough for a Ctrl-C to land in it.
        from reconciler import cli

        sys.exit(status := cli.main())
    except KeyboardInterrupt:
        sys.exit("Error: interrupted.")


if __name__ == "__main__":
    main()
