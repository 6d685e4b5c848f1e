"""The constants that every cost is made of."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Machine:
    """One process rank and its link to the others. The defaults are round figures for a core of an AMD Zen 5."""

    flop_rate: float = 60e9  # flop/s
    memory_bandwidth: float = 30e9  # bytes/s
    latency: float = 2e-6  # seconds for a message
    bandwidth: float = 5e9  # bytes/s between ranks

    def __post_init__(self) -> None:
        for field in fields(self):
            if not getattr(self, field.name) > 0:
                raise ValueError(f"Machine's {field.name} must be positive, not {getattr(self, field.name)}")

    def compute_seconds(self, flops: float, nbytes: float) -> float:
        return flops / self.flop_rate + nbytes / self.memory_bandwidth

    def transfer_seconds(self, messages: float, nbytes: float) -> float:
        return messages * self.latency + nbytes / self.bandwidth
