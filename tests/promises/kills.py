"""An apply that gets SIGKILL at a chosen step.

The steps are the moments before and after it renames or removes a user's file, or the commits of a journaled SQLite.
Each apply is forked from one process that has made the imports, which are most of the time that a small apply takes.
"""

import atexit
import importlib
import itertools
import json
import os
import pkgutil
import signal
import subprocess
import sys
import traceback
from functools import cache
from pathlib import Path

import reconciler
from reconciler import cli

_NEEDED = ("api", "engine", "formats.csv", "sources.local", "targets.sqlite", "views.progress", "views.report")


def apply_until_step(ws, step, *arguments, steps="files"):
    """Returns whether there were that many steps."""
    request = [str(ws.folder), os.environ.get("PYTHONPATH", ""), steps, step, arguments]
    print(json.dumps(request), file=_parent().stdin, flush=True)
    status = int(_parent().stdout.readline())
    assert status in (0, -signal.SIGKILL), (ws.folder / "apply.log").read_text()
    return status != 0


@cache
def _parent():
    process = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(process.communicate)
    return process


def _serve():
    for module in pkgutil.walk_packages(reconciler.__path__, "reconciler."):
        if module.name.removeprefix("reconciler.").startswith(_NEEDED) and "cluster" not in module.name:
            importlib.import_module(module.name)
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        try:
            os._exit(_apply(*json.loads(line)))
        finally:
            traceback.print_exc()
            os._exit(1)


def _apply(folder, python_path, kind, last_step, arguments):
    sys.path += python_path.split(os.pathsep)
    os.chdir(folder)
    log = os.open("apply.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1), os.dup2(log, 2)
    steps = itertools.count()

    def step():
        if next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(call):
        def wrapper(path, *rest, **options):
            if options.get("dir_fd") is not None or not _is_a_users_file(Path(os.fsdecode(path)).absolute()):
                return call(path, *rest, **options)
            step()
            call(path, *rest, **options)
            return step()

        return wrapper

    if kind == "commits":
        from tests.targets.journaled_sqlite import JournaledSqlite

        JournaledSqlite.after_commit = staticmethod(step)
    else:
        os.rename, os.unlink = counted(os.rename), counted(os.unlink)
    return cli.run(["apply", "--auto-approve", *arguments])


def _is_a_users_file(file):
    is_in_project = file.is_relative_to(Path.cwd())
    return is_in_project and file.relative_to(Path.cwd()).parts[0] not in ("state", "out") and file.exists()


if __name__ == "__main__":
    _serve()
