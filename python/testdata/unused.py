"""A program that does not ask for allsum is as it would be without the wheel."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys, torch, torch.distributed as dist
for backend in "gloo", "cpu:gloo", None:
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    group = dist.group.WORLD
    print(group.name(), type(group), dist.get_backend_config())
    dist.barrier()
    dist.destroy_process_group()
print([name for name in sys.modules if name.startswith("allsum")])
"""


def output(*flags):
    command = [sys.executable, *flags, "allsum.py"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": sys.path[1]}
    return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT)


Path("allsum.py").write_text(PROGRAM)  # it hides the package
with_wheel, without = output(), output("-E")
assert with_wheel == without, f"{with_wheel.decode()}\nwithout it:\n{without.decode()}"
