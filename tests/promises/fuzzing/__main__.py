"""Runs atheris on one target: python -m tests.promises.fuzzing TARGET DIRECTORY [libFuzzer's options].

An input that crashes, or goes over a cap, is saved in DIRECTORY. Give that file as an option to run it again.
"""

import os
import resource
import sys
from pathlib import Path
from random import Random

import atheris

from tests.promises.fuzzing.edits import LONGEST, TOKENS, edited, random_edit

with atheris.instrument_imports(include=["relay"]):
    from tests.promises.fuzzing.targets import TARGETS

SECONDS_AN_INPUT = 10
MEMORY_MB = 512


def mutate(data, longest, seed):
    random = Random(seed)
    if random.random() < 0.7:
        return atheris.Mutate(data, min(longest, len(data) + 64))
    return edited(data, *random_edit(random))[:longest]


def main(name, directory, *options):
    target, corpus = TARGETS[name], Path(directory, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in token) for token in TOKENS)
    (dictionary := Path(directory, "tokens")).write_text("".join(f'"{word}"\n' for word in words))
    # libFuzzer looks at the memory in use only once a second, and misses what is asked for and not touched.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MEMORY_MB << 20,) * 2)
    settings = {
        "timeout": SECONDS_AN_INPUT,
        "rss_limit_mb": MEMORY_MB,
        "max_len": LONGEST,
        "len_control": 0,
        "dict": dictionary,
        "artifact_prefix": f"{directory}/",
        "print_final_stats": 1,
        "entropic_scale_per_exec_time": 1,
    }
    inputs = [] if any(map(os.path.isfile, options)) else [str(corpus)]
    flags = [f"-{key}={value}" for key, value in settings.items()]
    atheris.Setup([name, *flags, *options, *inputs], target.survive, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
