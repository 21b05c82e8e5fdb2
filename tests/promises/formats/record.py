"""Records what this version stores and sends: `python -m tests.promises.formats.record FOLDER`.

When a released format changes, record a new folder beside the others, and leave those as they are.
"""

import json
import lzma
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from relay.demo.sandbox import Sandbox
from tests.promises.formats import stored, traffic

if __name__ == "__main__":
    (folder := Path(sys.argv[1]).absolute()).mkdir(exist_ok=True)
    (folder / "wire.json.xz").write_bytes(lzma.compress(json.dumps(traffic.record()).encode()))
    with TemporaryDirectory() as scratch, Sandbox(Path(scratch)) as sandbox:
        stored.record(sandbox, folder / "site.tar.xz")
