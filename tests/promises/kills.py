"""An apply that gets SIGKILL just before or just after one of its renamings or removals of a user's file."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path


def apply_until_step(ws, step, *arguments):
    """Returns whether there were that many steps."""
    command = [sys.executable, __file__, str(step), "apply", "--auto-approve", *arguments]
    done = subprocess.run(command, cwd=ws.folder, capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stdout + done.stderr
    return done.returncode != 0


def _main(last_step, arguments):
    steps = itertools.count()

    def step():
        if next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(call):
        def wrapper(path, *rest, **options):
            place = Path(os.fsdecode(path)).absolute()
            is_users = place.is_relative_to(Path.cwd()) and place.relative_to(Path.cwd()).parts[0] not in (
                "state",
                "out",
            )
            if options.get("dir_fd") is not None or not (is_users and place.exists()):
                return call(path, *rest, **options)
            step()
            call(path, *rest, **options)
            return step()

        return wrapper

    os.rename, os.unlink = counted(os.rename), counted(os.unlink)
    from reconciler import cli

    return cli.run(arguments)


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1]), sys.argv[2:]))
