"""Makes calls on PyTorch's stores: one line of JSON in, and one out."""

import base64
import datetime
import json
import sys

import torch.distributed as dist

timeout = datetime.timedelta(seconds=20)
stores = {
    "TCPStore": dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=timeout),
    "FileStore": dist.FileStore(sys.argv[1]),
}
for line in sys.stdin:
    call = json.loads(line)
    store = dist.PrefixStore("0/cpu/", stores[call["Store"]])
    if call["Method"] == "get":
        value = store.get(call["Key"])
    else:
        value = b""
        method = getattr(store, call["Method"])
        method(call["Key"], base64.b64decode(call["Value"] or ""))
    print(json.dumps(base64.b64encode(value).decode()), flush=True)
