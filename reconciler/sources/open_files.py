"""Whether some process has a file on this machine open for writing."""

import fcntl
import os
import signal
import sys
from functools import cache
from pathlib import Path

LONGEST_PAUSE = 3600
"""Seconds. A file that has held still for longer is taken for finished."""

# On any other kind of file system, such as NFS, a writer may be on another machine.
_LOCAL_FILE_SYSTEMS = frozenset(
    ("btrfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "ntfs3", "overlay", "ramfs", "tmpfs", "vfat", "xfs", "zfs")
)


def has_writer(file: Path | bytes) -> bool | None:
    """None where the system cannot tell. Linux tells a file's owner, and root, by refusing them a read lease."""
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        if not _is_local(os.fstat(descriptor).st_dev):
            return None
        # A writer that arrives during the lease sends its holder SIGIO by default, which would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


@cache
def _is_local(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if mount.split()[2] == number:
            return mount.partition(" - ")[2].split()[0] in _LOCAL_FILE_SYSTEMS
    # A subvolume of btrfs has a device number that no mount has.
    return True
