"""Serves both of PyTorch's stores, libuv first, until standard input ends."""

import sys

from torch.distributed import TCPStore

stores = [
    TCPStore("127.0.0.1", 0, is_master=True, use_libuv=libuv) for libuv in (True, False)
]
for store in stores:
    print(store.port, flush=True)
sys.stdin.read()
