"""Our own files of tensors: safetensors, with a kind, a format version and a record of how they were made."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.io.files import reading, replacing

_VERSIONS = {"weights": 2, "checkpoint": 1, "pairs": 1, "case": 1, "stage": 1}


def save_tensors(kind: str, tensors: Mapping[str, Tensor], record: Mapping[str, Any], path: Path) -> None:
    header = {"format": f"diffnaf-{kind}", "format_version": str(_VERSIONS[kind]), "record": json.dumps(record)}
    with replacing(path) as draft:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, header)


def load_tensors(kind: str, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with reading(path, "Give a file made by diffnaf train.", is_input=kind == "weights"), safe_open(path, "pt") as file:
        header = file.metadata() or {}
        if header.get("format") != f"diffnaf-{kind}":
            raise InputError(f"{path} is not a diffnaf {kind} file. Give one made by diffnaf train.")
        if int(header["format_version"]) > _VERSIONS[kind]:
            raise InputError(f"{path} has format version {header['format_version']}. Upgrade diffnaf to open it.")
        if int(header["format_version"]) < _VERSIONS[kind]:
            raise InputError(
                f"{path} has format version {header['format_version']}, which no release wrote. Train anew."
            )
        # Cloned, so that the file is not kept mapped and can be replaced.
        return {name: file.get_tensor(name).clone() for name in file.keys()}, json.loads(header["record"])  # noqa: SIM118
