"""Prints PYTHONPATH, with a place from which setuptools can be imported if the environment has none.

Installers build a package in an environment of their own, so the project's environment often lacks setuptools.
"""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import sys
import sysconfig


def candidates() -> list[str]:
    """Lists the wheels of setuptools on this machine, and the records of its installed copies."""
    library = sysconfig.get_path("stdlib")
    patterns = [
        os.path.expanduser("~/.cache/uv/archive-v0/*/setuptools-*.dist-info"),
        f"{library}/site-packages/setuptools-*.dist-info",
        f"{library}/ensurepip/_bundled/setuptools-*.whl",
        "/usr/share/python-wheels/setuptools-*.whl",
    ]
    return [path for pattern in patterns for path in glob.glob(pattern)]


def version(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", os.path.basename(path))[:3]]


places = [os.environ.get("PYTHONPATH", "")]
if importlib.util.find_spec("setuptools") is None and candidates():
    newest = max(candidates(), key=version)
    places.append(newest if newest.endswith(".whl") else os.path.dirname(newest))
sys.stdout.write(os.pathsep.join(filter(None, places)))
