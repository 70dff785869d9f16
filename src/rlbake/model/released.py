"""What the first release assumed of every lock. released.toml explains each name."""

import tomllib
from importlib import resources

_DATA = tomllib.loads(resources.files("rlbake.model").joinpath("released.toml").read_text())

VOLATILE: tuple[str, ...] = tuple(_DATA["volatile"])
TRAINER: str = _DATA["trainer"]
