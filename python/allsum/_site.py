"""Finds the line of the user's program that makes a call. Go knows it by a handle."""

from __future__ import annotations

import contextlib
import functools
import os
import sys

import torch

from allsum import _library

PACKAGE = os.path.dirname(__file__)
LIBRARY_FILES = (
    os.path.dirname(torch.__file__) + os.sep,
    PACKAGE + os.sep,
    os.path.join(os.path.dirname(PACKAGE), "_allsum_autoload.py"),
    contextlib.__file__,
)
HOOK_PACKAGE = "_allsum_hook"  # of allsum run

names: dict[int, str] = {}  # by handle


def find() -> int:
    """Returns the handle, or 0. It is quicker if the caller's caller is PyTorch."""
    frame = sys._getframe(1).f_back
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users(file):
            return handle_of(file, frame.f_lineno)
        frame = frame.f_back
    return 0


@functools.cache
def is_users(file: str) -> bool:
    return not file.startswith(LIBRARY_FILES) and HOOK_PACKAGE not in file


@functools.cache
def handle_of(file: str, line: int) -> int:
    name = f"{os.path.basename(file)}:{line}"
    handle = _library.call("site", 0, name.encode(errors="replace"))
    names[handle] = name
    return handle
