"""The permissions of a run's working folder, on a file system that has them.

The working folder's mode alone decides who gets in. Under "owner", what lies inside has the usual modes, so
a result keeps them when it is moved out. Under "group", what lies inside is open to everyone who gets in.
The driver and the executors can then use and delete each other's files, whatever their umasks and primary
groups are.
"""

import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal

ScratchMode = Literal["owner", "group"]
PREFIX = ".fairnorm-run-"  # how the name of every working folder begins


def make_private_folder(path: Path, scratch_mode: ScratchMode) -> None:
    """Create a folder that only its owner may enter or, under "group", its owner and its Unix group.

    It is closed to everyone else from its first moment.
    """
    path.mkdir(mode=stat.S_IRWXU)
    if scratch_mode == "group":
        _add_permissions(path, stat.S_IRWXG)


def make_inner_folder(path: Path, scratch_mode: ScratchMode) -> None:
    """Create a folder inside a run's working folder, and any that are missing between the two.

    Under "group" they are opened to all who can enter the working folder. That folder itself is never
    created, so a late task cannot bring it back with the usual mode.
    """
    if path.is_dir() or path.name.startswith(PREFIX):
        return
    make_inner_folder(path.parent, scratch_mode)
    path.mkdir(exist_ok=True)
    if scratch_mode == "group":
        _add_permissions(path, 0o777)


def open_file_to_all(path: Path) -> None:
    """Give all users read and write permission on a file, so that only its working folder limits access."""
    _add_permissions(path, 0o666)


def _add_permissions(path: Path, bits: int) -> None:
    """Add permission bits to the mode of a file or folder, and ignore a file system that refuses.

    A separate check shows whether the executors have access.
    """
    with suppress(OSError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) | bits)


def is_private(path: Path, scratch_mode: ScratchMode) -> bool:
    """Tell whether a folder's mode keeps out all but its owner and, under "group", its group.

    Some mounts show one fixed mode for everything, whatever was asked for.
    """
    forbidden = stat.S_IRWXO if scratch_mode == "group" else stat.S_IRWXG | stat.S_IRWXO
    return not path.stat().st_mode & forbidden
