"""Many readers in one process. Once each has had the product named `end`, it prints what they all got."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import relay
from relay.linux import libc

PR_SET_THP_DISABLE = 41


def read(invitation):
    with relay.subscribe("wx.*", invitation=invitation) as products:
        return [each.name for each in takewhile(lambda each: each.name != "end", products)]


if __name__ == "__main__":
    # Or the first product has the kernel clear a huge page for each reader, while the others wait.
    libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    count = int(sys.argv[2])
    with ThreadPoolExecutor(count) as threads:
        print(json.dumps(list(threads.map(read, [sys.argv[1]] * count))))
