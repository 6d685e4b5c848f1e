"""The constants that every cost is made of, and their file."""

import json
import math
import numbers
import os
import tomllib
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from einloom.machine.atomic import write_text

MACHINE_VARIABLE = "EINLOOM_MACHINE"
NETWORKS = ("flat", "fat-tree", "dragonfly", "torus")
FILE_VERSION = 1
# Nominal figures for nodes of eight SXM cards: flop/s in float64, bytes/s and GB of memory, bytes/s of NVLink one way,
# and of the node's network, with one link for each card.
GPUS = {
    "a100": (19.5e12, 2.0e12, 80, 300e9, 200e9),
    "h100": (67e12, 3.35e12, 80, 450e9, 400e9),
    "h200": (67e12, 4.8e12, 141, 450e9, 400e9),
}


@dataclass(frozen=True)
class Machine:
    """A cluster as the mapper sees it. The defaults are round figures for one rank on each core of an AMD Zen 5."""

    flop_rate: float = 80e9  # float64 flop/s of a rank
    memory_bandwidth: float = 30e9  # bytes/s of a rank
    latency: float = 5e-6  # seconds for a message within a node
    bandwidth: float = 10e9  # bytes/s that a rank receives within a node
    overhead: float = 1e-6  # seconds for each further message that is under way at the same time
    memory: int | None = None  # bytes of a rank
    ranks_per_node: int = 32
    network: str = "flat"
    network_latency: float = 6e-6  # seconds for a message between neighbouring nodes
    network_bandwidth: float = 25e9  # bytes/s of a node, which its ranks share
    hop_latency: float = 3e-7  # seconds for each further switch
    group_nodes: int = 32  # under one switch of a fat tree, or in one group of a dragonfly
    taper: float = 2.0  # bandwidth into such a group over the bandwidth that leaves it
    dimensions: int = 3  # of a torus

    def __post_init__(self) -> None:
        if self.network not in NETWORKS:
            raise ValueError(f"network must be one of {', '.join(NETWORKS)}, not {self.network!r}")
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "network" or (field.name == "memory" and value is None):
                continue
            kind, least = float if field.type is float else int, {"taper": 1, "group_nodes": 2}.get(field.name, 0)
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 < float(value) < math.inf
            if not is_number or value < least or kind(value) != value:
                wanted = f"{'whole ' * (kind is int)}number {f'from {least}' if least else 'above 0'}"
                raise ValueError(f"{field.name} must be a {wanted}, not {value!r}")
            object.__setattr__(self, field.name, kind(value))

    @classmethod
    def gpu(cls, name: str = "h100", **constants: Any) -> "Machine":
        """One rank on each GPU of such nodes as `GPUS` lists. `constants` replace the preset's."""
        if name.lower() not in GPUS:
            raise ValueError(f"there is no preset for {name!r}; there are {', '.join(GPUS)}")
        flop_rate, memory_bandwidth, gigabytes, bandwidth, network_bandwidth = GPUS[name.lower()]
        own = cls(flop_rate, memory_bandwidth, 1e-5, bandwidth, memory=gigabytes * 10**9, ranks_per_node=8)
        return replace(replace(own, network_bandwidth=network_bandwidth, network_latency=2e-5), **constants)

    def between(self, nodes: int) -> tuple[float, float]:
        """The latency, and each rank's bandwidth, when all ranks of `nodes` neighbouring nodes talk at once."""
        hops, share = 0.0, 1.0
        if self.network == "fat-tree":
            while nodes > self.group_nodes:  # up and down one more level
                nodes, hops, share = -(-nodes // self.group_nodes), hops + 2, share / self.taper
        elif self.network == "dragonfly" and nodes > self.group_nodes:
            hops, share = 3, 1 / self.taper
        elif self.network == "torus":  # a message goes a quarter of the way round each ring, and fills every link on it
            side = round(nodes ** (1 / self.dimensions), 6)
            hops, share = max(self.dimensions * side / 4 - 1, 0), min(8 / side, 1)
        return self.network_latency + hops * self.hop_latency, share * self.network_bandwidth / self.ranks_per_node

    def to_toml(self) -> str:
        """The text of its file."""
        table = {"version": FILE_VERSION} | asdict(self)
        return "".join(f"{name} = {json.dumps(value)}\n" for name, value in table.items() if value is not None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a TOML file, which `load` opens."""
        write_text(Path(path), self.to_toml())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Machine":
        """Read a TOML file with a line for each constant that differs from the default."""
        try:
            table: dict[str, Any] = tomllib.loads(Path(path).read_text("utf-8-sig"))
            if not table:
                raise ValueError("it sets no constant")
            if (version := table.pop("version", FILE_VERSION)) != FILE_VERSION:
                raise ValueError(f"it has version {version!r}, but this einloom reads version {FILE_VERSION}")
            known = [field.name for field in fields(cls)]
            if unknown := [name for name in table if name not in known]:
                raise ValueError(f"{unknown[0]!r} is no constant of a machine; they are {', '.join(known)}")
            return cls(**table)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def configured_machine() -> Machine | None:
    """The machine in the file that EINLOOM_MACHINE names."""
    path = os.environ.get(MACHINE_VARIABLE)
    return Machine.load(path) if path else None
