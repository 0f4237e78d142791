"""The presets that are made of experiments."""

from collections.abc import Callable

from bench.experiment import Experiment, Lab
from bench.presets import cold, durability, handoff, leases, load, peers, scale, transfer, week

EXPERIMENTS: dict[str, Callable[[Lab], list[Experiment]]] = {
    "demo": handoff.demo,
    "leases": leases.experiments,
    "transfer": transfer.experiments,
    "durability": durability.experiments,
    "scale": scale.experiments,
    "load": load.experiments,
    "week": week.experiments,
    "cold": cold.experiments,
    "peers": peers.experiments,
}
