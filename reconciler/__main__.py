"""Starts the command."""

import sys


def main() -> None:
    try:
        # Imported here, since it takes long enough for a Ctrl-C to land in it.
        from reconciler import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit("Error: interrupted.")


if __name__ == "__main__":
    main()
