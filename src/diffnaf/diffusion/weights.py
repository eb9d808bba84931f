"""Weights, and training's other files: safetensors, with a format version and a record of how they were made."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from diffnaf.diffusion.network import Architecture, DualBranch
from diffnaf.diffusion.volume_network import VolumeArchitecture, VolumeNetwork
from diffnaf.errors import InputError
from diffnaf.io.files import reading, replacing

Net = TypeVar("Net", DualBranch, VolumeNetwork)

_VERSIONS = {"weights": 2, "checkpoint": 1, "pairs": 1, "case": 1}
_NETWORKS: dict[str, tuple[Any, Any]] = {
    "views": (DualBranch, Architecture),
    "volume": (VolumeNetwork, VolumeArchitecture),
}


def save_weights(network: Net, record: Mapping[str, Any], path: Path) -> None:
    described = {"refiner": _name(type(network)), "architecture": asdict(network.architecture), **record}
    save_tensors("weights", network.state_dict(), described, path)


def load_weights(path: Path, kind: type[Net]) -> tuple[Net, dict[str, Any]]:
    """The network, on the CPU, and the record that was saved with it."""
    tensors, record = load_tensors("weights", path)
    with reading(path, "Give weights made by diffnaf train."):
        name, stated = record.get("refiner", "views"), record["architecture"]  # version 1 had only the one
        if name != _name(kind):
            raise InputError(
                f"{path} holds a '{name}' refiner, where a '{_name(kind)}' one is needed. "
                "--method diff-naf-plus takes the one from diffnaf train, and diff-naf that from train --refiner views."
            )
        with torch.device("meta"):  # allocate nothing on a file's word
            network = kind(_NETWORKS[name][1](**{**stated, "widths": tuple(stated["widths"])}))
        network.load_state_dict(tensors, assign=True)
    return network.float().eval(), record


def _name(kind: type) -> str:
    return next(name for name, (network, _) in _NETWORKS.items() if network is kind)


def save_tensors(kind: str, tensors: Mapping[str, Tensor], record: Mapping[str, Any], path: Path) -> None:
    header = {"format": f"diffnaf-{kind}", "format_version": str(_VERSIONS[kind]), "record": json.dumps(record)}
    with replacing(path) as draft:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, header)


def load_tensors(kind: str, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with reading(path, "Give a file made by diffnaf train."), safe_open(path, "pt") as file:
        header = file.metadata() or {}
        if header.get("format") != f"diffnaf-{kind}":
            raise InputError(f"{path} is not a diffnaf {kind} file. Give one made by diffnaf train.")
        if int(header["format_version"]) > _VERSIONS[kind]:
            raise InputError(f"{path} has format version {header['format_version']}. Upgrade diffnaf to open it.")
        # Cloned, so that the file is not kept mapped and can be replaced.
        return {name: file.get_tensor(name).clone() for name in file.keys()}, json.loads(header["record"])  # noqa: SIM118
