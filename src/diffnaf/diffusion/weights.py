"""A refiner's weights, with its architecture and a record of how they were made."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from diffnaf.core.errors import InputError
from diffnaf.diffusion.network import Architecture, DualBranch
from diffnaf.diffusion.volume_network import VolumeArchitecture, VolumeNetwork
from diffnaf.io.files import reading
from diffnaf.io.tensors import load_tensors, save_tensors

_NETWORKS: dict[str, tuple[Any, Any]] = {
    "views": (DualBranch, Architecture),
    "volume": (VolumeNetwork, VolumeArchitecture),
}


def save_weights(network: DualBranch | VolumeNetwork, record: Mapping[str, Any], path: Path) -> None:
    described = {"refiner": _name(type(network)), "architecture": asdict(network.architecture), **record}
    save_tensors("weights", network.state_dict(), described, path)


def load_weights[Net: (DualBranch, VolumeNetwork)](path: Path, kind: type[Net]) -> tuple[Net, dict[str, Any]]:
    """The network, on the CPU, and the record that was saved with it."""
    tensors, record = load_tensors("weights", path)
    with reading(path, "Give weights made by diffnaf train."):
        name, stated = record["refiner"], record["architecture"]
        if name != _name(kind):
            raise InputError(
                f"{path} holds a '{name}' refiner, where a '{_name(kind)}' one is needed. "
                "diff-naf-plus takes a 'volume' refiner, and diff-naf a 'views' one."
            )
        with torch.device("meta"):  # allocate nothing on a file's word
            network = kind(_NETWORKS[name][1](**{**stated, "widths": tuple(stated["widths"])}))
        network.load_state_dict(tensors, assign=True)
    return network.float().eval(), record


def _name(kind: type) -> str:
    return next(name for name, (network, _) in _NETWORKS.items() if network is kind)
