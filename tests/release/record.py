"""The stored records of the API, and how one differs from what is built."""

from pathlib import Path

import c_api
import python_api

READERS = {"c": c_api, "python": python_api}


def path_of(language):
    return Path(__file__).with_name(f"{language}-api.txt")


def read(language):
    return dict(line.split(": ", 1) for line in path_of(language).read_text().splitlines())


def write(language, facts):
    """In the order of the names, so that a struct stands beside its fields."""
    names = sorted(facts, key=lambda name: (name.split()[language == "c"], name))
    path_of(language).write_text("".join(f"{name}: {facts[name]}\n" for name in names))


def breaks(language, old, new):
    """What would fail a program that was written, or compiled, for `old`."""
    return [
        f"{name} was {fact}, and is {new.get(name, 'gone')}"
        for name, fact in old.items()
        if name not in new or not READERS[language].is_kept(fact, new[name])
    ]
