"""Types some pages' commands, as a new user would. It runs in a network namespace, so any port is free."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from relay import Publisher
from relay.demo.sandbox import Sandbox, wait_until

STAYS = re.compile(r"relayd|relay (read|watch) (?!.*--once)")


def commands_in(page):
    """The lines of its code blocks that run relay."""
    fenced = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text()))
    indented = "\n".join(
        re.findall(r"(?m)^ {4,}(relay.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    )
    return re.findall(r"(?m)^relayd?\b.*", f"{fenced}\n{indented}".replace("\\\n", ""))


def stop(process):
    assert process.poll() is None
    process.terminate()
    assert process.wait(10) in (0, -signal.SIGTERM)


def has_products(*options):
    return subprocess.run(["relay", "ls", *options], capture_output=True).stdout


def type_in(line, running):
    print("$", line, flush=True)
    if not STAYS.match(line):
        subprocess.run(line, shell=True, check=True)
        return
    process = subprocess.Popen(f"exec {line.removesuffix('&')}", shell=True, stdout=subprocess.PIPE)
    running.callback(stop, process)
    if not line.startswith("relayd"):
        assert process.stdout.readline()
    elif "\n[[networks]]" in Path(os.environ["RELAY_SITE"], "relay.toml").read_text():
        wait_until(has_products, "the site to get products")
    else:
        wait_until(Path(os.environ["RELAY_SITE"], "control").exists, "the site to start")


def follow(pages):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    Path("output").mkdir()
    Path("output/wrf.nc").write_bytes(b"a forecast")
    with Sandbox(Path.cwd()) as sandbox, ExitStack() as running:
        upstream = sandbox.site("upstream")
        upstream.start()
        Path("invitation.txt").write_text(str(upstream.invite("newcomer", publish="wx.model.*")))
        with Publisher(upstream.directory) as publisher:
            publisher.publish("wx.text.metar", "KOUN", b"KOUN 020853Z 18010KT")
        for number, line in enumerate(line for page in pages for line in commands_in(page)):
            if line.startswith(("relay init", "relay join")):
                running.close()
                os.environ["RELAY_SITE"] = f"site-{number}"
            type_in(line, running)
            if "--to data" in line:
                assert Path("data/wx.text.metar/KOUN").read_bytes() == b"KOUN 020853Z 18010KT"


if __name__ == "__main__":
    follow(map(Path, sys.argv[1:]))
