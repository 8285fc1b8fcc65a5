"""What the library tells without a device."""

import itertools
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Setting:
    """A MAILFAB_* environment variable. `default` is its value when it is unset or empty."""

    value: str
    default: str
    choices: tuple[str, ...]
    meaning: str


def version() -> str:
    return _native.about()[0]


def build_info() -> str:
    """One line on how the library was built."""
    return _native.about()[1]


def launcher_rank() -> int:
    """The rank that mpirun, srun, torchrun or MAILFAB_RANK gave this process, or 0. It needs no fabric."""
    return _native.launcher_rank()


def settings() -> dict[str, Setting]:
    """The environment variables that the library reads, by name."""
    found = {}
    for index in itertools.count():
        if not (row := _native.setting_at(index)):
            break
        name, value, default, choices, meaning = row
        found[name] = Setting(value, default or "", tuple(choices.split("|")) if choices else (), meaning)
    return found
