"""Starts allsum's hook, and then makes the process what it would be without it.

allsum run puts this directory on PYTHONPATH, so every Python that a rank starts
imports this file first. It must therefore be valid in every version of Python.
"""

import os
import sys

directory = os.path.dirname(__file__)

if sys.hexversion >= 0x03090000:
    try:
        __import__("_allsum_hook").install(directory)
    except Exception:
        pass  # the launcher says that it cannot see this rank

try:
    working_directory = os.getcwd()
except OSError:
    working_directory = ""

entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
if entries == [directory]:
    del os.environ["PYTHONPATH"]
elif directory in entries:
    if os.path.exists(os.path.join(directory, "stands-for-an-empty-entry")):
        # A shell script has made it "src:$PYTHONPATH". Without allsum, that would have
        # had an empty entry, which stands for the working directory.
        sys.path.insert(sys.path.index(directory), working_directory)
        entries[entries.index(directory)] = ""
    entries = [entry for entry in entries if entry != directory]
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)
sys.path.remove(directory)
sys.path_importer_cache.pop(directory, None)

# Run the sitecustomize that this one hides. If there is none, Python ignores the error.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
