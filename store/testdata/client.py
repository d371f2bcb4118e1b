"""Runs every operation of PyTorch's client on the store at the loopback port given."""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist


def expect(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"got {got!r}, want {want!r}")


def expect_error(call: Callable[[], object]) -> None:
    try:
        call()
    except dist.DistStoreError:
        return
    raise AssertionError("the call did not fail")


def main(port: int) -> None:
    # This sends the handshake, pings, and counts a worker. Its type is Any because
    # PyTorch's stubs lack some operations.
    store: Any = dist.TCPStore("127.0.0.1", port, 2, timeout=timedelta(minutes=1))
    expect(store.get("from go"), b"\x00\xff")

    store.set("k", "v1")
    store.append("k", "+2")
    store.multi_set(["a", "empty"], ["x", ""])
    expect(store.multi_get(["k", "empty", "a"]), [b"v1+2", b"", b"x"])
    expect(store.add("n", 5), 5)
    expect(store.add("n", -7), -2)
    expect(store.get("n"), b"-2")

    expect(store.compare_set("cas", "old", "new"), b"old")
    expect(store.check(["cas"]), False)
    expect(store.compare_set("cas", "", "first"), b"first")
    expect(store.compare_set("cas", "", "second"), b"first")
    expect(store.compare_set("cas", "first", "third"), b"third")

    expect(store.check(["k", "empty"]), True)
    expect(store.delete_key("a"), True)
    expect(store.delete_key("a"), False)

    store.wait(["k", "n"])
    expect_error(lambda: store.wait(["absent"], timedelta(milliseconds=20)))

    store.queue_push("q", "one")
    store.queue_push("q", "two")
    expect(store.queue_len("q"), 2)
    expect([store.queue_pop("q"), store.queue_pop("q")], [b"one", b"two"])
    expect_error(lambda: store.queue_pop("q", block=False))

    store.barrier("barrier", 2)
    keys = ["barrier", "cas", "empty", "from go", "k", "n"]
    expect(sorted(store.list_keys()), keys)
    expect(store.num_keys(), len(keys) + 1)
    expect_error(lambda: store.barrier("lonely", 2, timedelta(milliseconds=20)))
    expect(store.get("lonely"), b"1")


if __name__ == "__main__":
    main(int(sys.argv[1]))
