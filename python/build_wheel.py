"""The build backend that pip calls. It has Go build the wheel, as a release does."""

from __future__ import annotations

import os
import shutil
import subprocess


def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: str | None = None,
) -> str:
    if shutil.which("go") is None:
        raise SystemExit("to build allsum, put Go 1.26 or later on PATH")
    command = ["go", "run", "-C", "tools", "./wheel", os.path.abspath(wheel_directory)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise SystemExit(result.returncode)  # it has said why
    return result.stdout.strip()


class UnsupportedOperation(Exception):
    pass


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation(
        "the repository is allsum's source: build only the wheel"
    )
