"""Conversion between a model's fields and the arrays of its `.npz` file (see docs/models.md).

A model is saved in the oldest format that can represent it. Resume files identify a model by the
digest of these arrays, so the contents and order of each format are frozen. Each `*_KEYS` table
maps a stored key to the attribute that holds its value: attributes may be renamed, keys may not.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_lpd.errors import ModelError
from gpu_lpd.modeling.cascade import CascadeStage, ConvBranch, QuantizedLayer, RefinementNetwork
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.mlp import Mlp, MlpLayer, RegressionHead, ScoreHead

if TYPE_CHECKING:
    from gpu_lpd.modeling.model import Model

FORMAT_NAME, LATEST_FORMAT_VERSION = "gpu-lpd", 3

Arrays = dict[str, np.ndarray]
Fields = dict[str, Any]

_TEMPLATE_ARRAY_KEYS = {"weights": "weights", "biases": "biases", "shapes": "template_axes"}
_QUANTIZED_LAYER_KEYS = {"weights": "weights", "biases": "biases", "shifts": "shifts"}
_MLP_LAYER_KEYS = {"weights": "weights", "biases": "biases", "multipliers": "multipliers"}
_HOG_KEYS = {
    "cell": "cell_size",
    "block": "cells_per_block",
    "block_stride": "block_stride",
    "bins": "bins",
    "centred": "centered_bins",
    "root": "sqrt_normalize",
    "epsilon": "epsilon",
    "split": "split_gradients",
}
_PROPOSAL_KEYS = {
    "stride": "stride",
    "scales": "scales",
    "pad": "pad",
    "enlarge_to": "min_image_pixels",
    "reduce_to": "max_image_pixels",
    "floor": "min_score",
    "octave_bonus": "octave_bonus",
    "sure": "keep_score",
    "quota": "top_k",
}
_CASCADE_STAGE_KEYS = {
    "floor": "min_score",
    "sure": "keep_score",
    "quota": "top_k",
    "shares": "score_weights",
}
_POSTPROCESSING_KEYS = {
    "vote_margin": "vote_margin",
    "calibration": "calibration",
    "threshold": "threshold",
    "cautious_threshold": "cautious_threshold",
}


def serialize_model(model: "Model") -> Arrays:
    """Serialize `model` to the named arrays of its `.npz` file."""
    has_cascade = any(isinstance(stage, CascadeStage) for stage in model.stages)
    version = (
        3 if has_cascade or model.hog_config.split_gradients else 2 if model.vote_margin else 1
    )
    serialize_stages: Callable[..., Fields] = _serialize_cascade if has_cascade else _serialize_mlps
    arrays: Arrays = _dump_fields(model, _TEMPLATE_ARRAY_KEYS)
    header: Fields = {
        "format": FORMAT_NAME,
        "version": version,
        "descriptor": _dump_fields(model.hog_config, _HOG_KEYS),
        **_dump_fields(model, _PROPOSAL_KEYS),
        **serialize_stages(model.stages, arrays),
        **_dump_fields(model, _POSTPROCESSING_KEYS),
    }
    if version < 3:
        del header["descriptor"]["split"]
    if version < 2:
        del header["vote_margin"]
    return {"header": np.array(json.dumps(header)), **arrays}


def deserialize_model_fields(arrays: Mapping[str, np.ndarray]) -> Fields:
    """Return the `Model` constructor arguments stored in a file of any supported format version.

    Raises:
        ModelError: The file is not a gpu-lpd model, has a newer format, or has an invalid stage.
    """
    header = json.loads(str(arrays["header"])) if "header" in arrays else {}
    if not isinstance(header, dict) or header.pop("format", None) != FORMAT_NAME:
        raise ModelError("not a gpu-lpd model")
    if (version := header.pop("version")) > LATEST_FORMAT_VERSION:
        raise ModelError(
            f"format version {version} is newer than the latest supported version, "
            f"{LATEST_FORMAT_VERSION}; upgrade gpu-lpd"
        )
    deserialize_stages = (
        _deserialize_cascade if "judge0.output.weights" in arrays else _deserialize_mlps
    )
    stages = tuple(deserialize_stages(header.pop("networks"), header.pop("stages"), arrays))
    hog_config = HogConfig(**_load_fields(header.pop("descriptor"), _HOG_KEYS))
    return {
        "hog_config": hog_config,
        "stages": stages,
        **_load_fields(header, _PROPOSAL_KEYS | _POSTPROCESSING_KEYS),
        **_load_arrays(arrays, _TEMPLATE_ARRAY_KEYS),
    }


def _serialize_mlps(stages: Sequence[Mlp], arrays: Arrays) -> Fields:
    networks, network_headers = list(dict.fromkeys(stages)), []
    for i, network in enumerate(networks):
        prior_weight = network.prior_score_weight if isinstance(network, ScoreHead) else 0
        network_headers.append(
            {"plate": network.plate_size, "layers": len(network.layers), "carry": prior_weight}
        )
        for j, layer in enumerate(network.layers):
            arrays |= _dump_fields(layer, _MLP_LAYER_KEYS, f"network{i}.{j}.")
    return {"networks": network_headers, "stages": [networks.index(stage) for stage in stages]}


def _deserialize_mlps(
    network_headers: list[Fields], stages: list[int], arrays: Mapping[str, np.ndarray]
) -> list[Mlp]:
    networks: list[Mlp] = []
    for i, network in enumerate(network_headers):
        plate_size = tuple(network["plate"])
        layers = tuple(
            MlpLayer(**_load_arrays(arrays, _MLP_LAYER_KEYS, f"network{i}.{j}."))
            for j in range(network["layers"])
        )
        # The head type is not stored, so it is inferred from the output count.
        if len(layers[-1].biases) == RegressionHead.OUTPUT_COUNT:
            networks.append(RegressionHead(plate_size=plate_size, layers=layers))
        else:
            networks.append(
                ScoreHead(plate_size=plate_size, layers=layers, prior_score_weight=network["carry"])
            )
    return [networks[index] for index in stages]


def _serialize_cascade(stages: Sequence[CascadeStage], arrays: Arrays) -> Fields:
    networks, network_headers = list(dict.fromkeys(stage.network for stage in stages)), []
    for i, network in enumerate(networks):
        layers, branch_headers = {"hidden": network.hidden, "output": network.output}, []
        for j, branch in enumerate(network.branches):
            layers |= {f"tower{j}.{k}": layer for k, layer in enumerate(branch.layers)}
            strides = [layer.stride for layer in branch.layers]
            branch_headers.append({"plate": branch.plate_size, "strides": strides})
        network_headers.append({"towers": branch_headers})
        for prefix, layer in layers.items():
            arrays |= _dump_fields(layer, _QUANTIZED_LAYER_KEYS, f"judge{i}.{prefix}.")
    stage_headers = [
        {"judge": networks.index(stage.network), **_dump_fields(stage, _CASCADE_STAGE_KEYS)}
        for stage in stages
    ]
    return {"networks": network_headers, "stages": stage_headers}


def _deserialize_cascade(
    network_headers: list[Fields], stages: list[Fields], arrays: Mapping[str, np.ndarray]
) -> list[CascadeStage]:
    def load_layer(prefix: str, stride: int = 1) -> QuantizedLayer:
        return QuantizedLayer(
            **_load_arrays(arrays, _QUANTIZED_LAYER_KEYS, f"{prefix}."), stride=stride
        )

    def load_branch(prefix: str, stored: Fields) -> ConvBranch:
        (width, height), strides = stored["plate"], stored["strides"]
        layers = (load_layer(f"{prefix}.{k}", stride) for k, stride in enumerate(strides))
        return ConvBranch((width, height), tuple(layers))

    networks = [
        RefinementNetwork(
            branches=tuple(
                load_branch(f"judge{i}.tower{j}", stored)
                for j, stored in enumerate(network["towers"])
            ),
            hidden=load_layer(f"judge{i}.hidden"),
            output=load_layer(f"judge{i}.output"),
        )
        for i, network in enumerate(network_headers)
    ]
    return [
        CascadeStage(
            network=networks[stage.pop("judge")], **_load_fields(stage, _CASCADE_STAGE_KEYS)
        )
        for stage in stages
    ]


def _dump_fields(instance: object, keys: Mapping[str, str], prefix: str = "") -> Fields:
    """Return the attributes of `instance` under their stored keys, in the order of `keys`."""
    return {prefix + key: getattr(instance, attribute) for key, attribute in keys.items()}


def _load_fields(stored: Fields, keys: Mapping[str, str]) -> Fields:
    """Convert a JSON object to constructor arguments. An unknown key raises `KeyError`."""
    return {keys[key]: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}


def _load_arrays(
    arrays: Mapping[str, np.ndarray], keys: Mapping[str, str], prefix: str = ""
) -> Fields:
    """Return the arrays stored under `prefix` as constructor arguments."""
    return {attribute: arrays[prefix + key] for key, attribute in keys.items()}
