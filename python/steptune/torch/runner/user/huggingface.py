"""`--hf`: a causal language model from its config.json alone, in place of a user's file.

Only the classes of the installed `transformers` are used. No weights are read, and the code that a
repository names under `auto_map` is never run.
"""

import importlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..channel import Json, UserError
from ..faults import headline

DEFAULT_BATCH, DEFAULT_SEQ = 1, 1024  # A model with fewer positions gets those.
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def causal_model(name: str, dims: Sequence[str], lora: int) -> tuple[Path, Callable[[], Any]]:
    """The path of config.json, and a setup function whose model is on `meta`. `name` is that file,
    its folder, or a model of the hub. With a `lora` above 0, only adapters of that rank train."""
    given = _read_dims(dims)
    _require("transformers", "--hf")
    if lora:
        _require("peft", "--lora")
    path = _find_config(name)
    config = _read_config(path)

    def setup() -> tuple[Any, ...]:
        model = _build(path, config)
        text = config.get_text_config()
        positions = getattr(text, "max_position_embeddings", None) or 0
        seq = given.get("seq", min(DEFAULT_SEQ, positions if positions > 1 else DEFAULT_SEQ))
        if 0 < positions < seq and _has_table_of_positions(model, positions):
            raise UserError(
                f"{path}: the model has only {positions} positions, and --dim seq={seq} is longer"
            )
        if lora:
            model = _with_lora(path, model, lora)
        tokens = torch.randint(text.vocab_size, (given.get("batch", DEFAULT_BATCH), seq))
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4)
        inputs = {"input_ids": tokens, "labels": tokens.clone()}
        return model.train(), (inputs, None), _own_loss, optimizer

    return path, setup


def _own_loss(output: Any, _target: None) -> Tensor:
    loss: Tensor = output.loss
    return loss


def _read_dims(dims: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for text in dims:
        key, _, value = text.partition("=")
        if key not in ("batch", "seq"):
            raise UserError(f'--dim {text}: --hf knows only the axes "batch" and "seq"')
        least = 2 if key == "seq" else 1  # The first token is no target.
        if not re.fullmatch(r"[0-9]{1,9}", value) or int(value) < least:
            raise UserError(f"--dim {text}: expected a whole number from {least}, as in {key}=8")
        sizes[key] = int(value)
    return sizes


def _require(package: str, option: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise UserError(
            f'{option} needs the Python package "{package}" ({headline(error)}); install it, or '
            "name another interpreter with --python"
        ) from None


def _find_config(name: str) -> Path:
    place = Path(name)
    if place.exists():
        path = (place / "config.json" if place.is_dir() else place).absolute()
        if not path.is_file():
            raise UserError(f"{name}: the folder has no config.json")
        return path
    if not HUB_NAME.fullmatch(name) or name.endswith(".json"):
        raise UserError(f"{name}: there is no such folder or config.json")
    try:
        return Path(importlib.import_module("huggingface_hub").hf_hub_download(name, "config.json"))
    except Exception as error:
        raise UserError(
            f"{name}: there is no such folder, and the hub gives no config.json for that name "
            f"({headline(error)})"
        ) from None


def _read_json(path: Path) -> Json:
    try:
        settings = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not JSON ({error})") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise UserError(f'{path}: it has no "model_type", so its architecture is unknown')
    return settings


def _read_config(path: Path) -> Any:
    transformers, settings = importlib.import_module("transformers"), _read_json(path)
    kind, way_out = settings["model_type"], "build the model in a file for --torch"
    if kind not in transformers.CONFIG_MAPPING:
        own_code = ", and a repository's own code is never run" if "auto_map" in settings else ""
        raise UserError(
            f'{path}: the architecture "{kind}" is unknown to transformers '
            f"{transformers.__version__}{own_code}; {way_out}"
        )
    # These would have transformers load code, or expect weights in another form.
    for key in ("auto_map", "quantization_config"):
        settings.pop(key, None)
    try:
        config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise UserError(f'{path}: not a valid config of "{kind}" ({cause})') from None
    # An encoder such as BERT has a causal class too, which is causal only under `is_decoder`.
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    )
    if (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        or is_encoder
        or config.is_encoder_decoder
    ):
        raise UserError(f'{path}: the architecture "{kind}" is no causal language model; {way_out}')
    config.use_cache = config.get_text_config().use_cache = False
    return config


def _build(path: Path, config: Any) -> nn.Module:
    """Attention is named here, since a config could name a kernel that is to be downloaded."""
    transformers = importlib.import_module("transformers")

    def build(attention: str) -> nn.Module:
        with torch.device("meta"):
            model: nn.Module = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, attn_implementation=attention, trust_remote_code=False
            )
        return model.float()  # A part may have a type of its own in the config.

    try:
        try:
            return build("sdpa")
        except ValueError:  # The architecture has none.
            return build("eager")
    except Exception as error:
        raise UserError(f"{path}: the model cannot be built ({headline(error)})") from None


def _has_table_of_positions(model: Any, positions: int) -> bool:
    """Rotary positions go on without end. A table may have a few rows more, as OPT's has."""
    tokens = model.get_input_embeddings()
    tables = [m.weight for m in model.modules() if isinstance(m, nn.Embedding) and m is not tokens]
    tables += [each for each in model.buffers() if each.ndim == 2]
    return any(0 <= len(table) - positions <= 2 for table in tables)


def _with_lora(path: Path, model: nn.Module, rank: int) -> nn.Module:
    """On the layers that PEFT names for the architecture, or else on all linear ones."""
    peft = importlib.import_module("peft")
    known = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
    settings = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=None if model.config.model_type in known else "all-linear",
        fan_in_fan_out=any(type(each).__name__ == "Conv1D" for each in model.modules()),
    )
    try:
        with torch.device("meta"):
            adapted: nn.Module = peft.get_peft_model(model, settings)
    except ValueError as error:
        raise UserError(f"{path}: --lora cannot be used ({headline(error)})") from None
    return adapted
