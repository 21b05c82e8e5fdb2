import os
import subprocess
import sys
from pathlib import Path

from tests.cli.harness import relay


def test_bash_completes_commands_and_options():
    def completed(*words):
        typing = f"COMP_WORDS=(relay {' '.join(words)}); COMP_CWORD={len(words)}"
        line = f'{script}\n{typing}; _relay_completion relay; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", line], env=environment, text=True).split()

    script = relay("completion", "bash").stdout.decode()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert completed("in") == ["init", "invite", "insert"]
    assert completed("invite", "--may") == ["--may-invite", "--may-export"]
