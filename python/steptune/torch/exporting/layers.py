"""The larger of ONNX's operators: windows, norms, resampling and recurrent layers.

They follow the conventions of `operators`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# ---- Windows ----


def _window(x: Tensor, given: dict[str, Any]) -> tuple[list[int], list[int], list[int]]:
    """Strides, dilations, and padding as `F.pad` takes it."""
    if given.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        raise NotImplementedError(f"auto_pad is {given['auto_pad']}")
    rank = x.dim() - 2
    pads = given.get("pads", [0] * 2 * rank)
    return (
        list(given.get("strides", [1] * rank)),
        list(given.get("dilations", [1] * rank)),
        [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)],
    )


def _padded(x: Tensor, pads: list[int], value: float) -> tuple[Tensor, list[int]]:
    """Leaves the padding to the operation where both sides have the same."""
    if pads[::2] == pads[1::2]:
        return x, pads[::-2]
    return F.pad(x, pads, value=value), [0] * (len(pads) // 2)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    strides, dilations, pads = _window(x, given)
    x, padding = _padded(x, pads, 0)
    convolve = getattr(F, f"conv{len(strides)}d")
    return convolve(x, weight, bias, strides, padding, dilations, given.get("group", 1))


def _transposed_convolution(x: Tensor, weight: Tensor, bias: Any = None, **given: Any) -> Tensor:
    strides, dilations, pads = _window(x, given)
    convolve = getattr(F, f"conv_transpose{len(strides)}d")
    extra = list(given.get("output_padding", [0]))
    y = convolve(x, weight, bias, strides, 0, extra, given.get("group", 1), dilations)
    return F.pad(y, [-each for each in pads])


def _max_pool(x: Tensor, kernel_shape: Sequence[int], ceil_mode: int = 0, **given: Any) -> Any:
    strides, dilations, pads = _window(x, given)
    x, padding = _padded(x, pads, -torch.inf)
    pool = getattr(F, f"max_pool{len(strides)}d")
    y, places = pool(x, list(kernel_shape), strides, padding, dilations, bool(ceil_mode), True)
    planes = torch.arange(x.shape[0] * x.shape[1]).view(*x.shape[:2], *[1] * len(strides))
    return y, places + planes * x[0, 0].numel()


def _average_pool(x: Tensor, kernel_shape: Sequence[int], ceil_mode: int = 0, **given: Any) -> Any:
    strides, _, pads = _window(x, given)
    pool = getattr(F, f"avg_pool{len(strides)}d")

    def average(values: Tensor) -> Tensor:
        values, padding = _padded(values, pads, 0)
        return pool(values, list(kernel_shape), strides, padding, bool(ceil_mode), True)

    if given.get("count_include_pad"):
        return average(x)
    return average(x) / average(torch.ones_like(x[:1, :1]))


def _columns_to_image(x: Tensor, image: Tensor, block: Tensor, **given: Any) -> Tensor:
    strides, dilations, pads = _window(x[..., None], given)
    return F.fold(x, image.tolist(), block.tolist(), dilations, pads[::-2], strides)


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    y = F.pixel_unshuffle(x, blocksize)
    return y.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)


# ---- Norms ----


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **given: Any
) -> Tensor:
    training = bool(given.get("training_mode"))
    statistics = (None, None) if training else (mean, variance)
    return F.batch_norm(x, *statistics, scale, bias, training, eps=given.get("epsilon", 1e-5))


def _group_norm(x: Tensor, scale: Tensor, bias: Tensor, **given: Any) -> Tensor:
    groups, epsilon = given.get("num_groups", x.shape[1]), given.get("epsilon", 1e-5)
    return torch.group_norm(x.contiguous(), groups, scale, bias, epsilon)


def _layer_norm(x: Tensor, scale: Tensor, bias: Any = None, axis: int = -1, **given: Any) -> Any:
    shape = x.shape[axis:]
    scale, bias = (each if each is None else each.expand(shape) for each in (scale, bias))
    return torch.native_layer_norm(x, shape, scale, bias, given.get("epsilon", 1e-5))


def _rms_norm(x: Tensor, scale: Tensor, axis: int = -1, **given: Any) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], eps=given.get("epsilon", 1e-5)) * scale


# ---- Resampling ----


def _resize(x: Tensor, _region: Any, scales: Any = None, sizes: Any = None, **given: Any) -> Tensor:
    """Only in the forms that `F.interpolate` has, which are those that the exporter writes."""
    mode, places = given.get("mode", "nearest"), given.get("coordinate_transformation_mode")
    options: dict[str, Any] = {}
    if mode == "nearest":
        if (places, given.get("nearest_mode")) != ("asymmetric", "floor"):
            raise NotImplementedError(f"nearest neighbours are found by {places}")
    else:
        mode = ("", "bi", "tri")[x.dim() - 3] + mode
        options["align_corners"] = places == "align_corners"
        options["antialias"] = bool(given.get("antialias"))
    if sizes is None:
        return F.interpolate(x, scale_factor=scales.tolist()[2:], mode=mode, **options)
    return F.interpolate(x, sizes.tolist()[2:], mode=mode, **options)


def _grid_sample(x: Tensor, grid: Tensor, mode: str = "linear", **given: Any) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    padding, corners = given.get("padding_mode", "zeros"), bool(given.get("align_corners"))
    return F.grid_sample(x, grid, mode, padding, corners)


# ---- Recurrent layers ----

State = tuple[Tensor, ...]


def _lstm_step(from_input: Tensor, weight: Tensor, bias: Tensor, state: State, _: Any) -> State:
    taken, shown, kept, news = (from_input + F.linear(state[0], weight, bias)).chunk(4, -1)
    cell = kept.sigmoid() * state[1] + taken.sigmoid() * news.tanh()
    return shown.sigmoid() * cell.tanh(), cell


def _gru_step(from_input: Tensor, weight: Tensor, bias: Tensor, state: State, given: Any) -> State:
    inner, outer = F.linear(state[0], weight, bias).chunk(3, -1), from_input.chunk(3, -1)
    kept, reset = (inner[0] + outer[0]).sigmoid(), (inner[1] + outer[1]).sigmoid()
    if given.get("linear_before_reset"):
        recalled = reset * inner[2]
    else:
        recalled = F.linear(reset * state[0], weight.chunk(3)[2], bias.chunk(3)[2])
    return ((1 - kept) * (outer[2] + recalled).tanh() + kept * state[0],)


def _recurrent(step: Callable[..., State], states: int) -> Callable[..., State]:
    def run(x: Tensor, w: Tensor, r: Tensor, *optional: Any, **given: Any) -> State:
        biases, lengths, *first = (*optional, *[None] * 4)[: 2 + states]
        if lengths is not None or given.get("layout") or "activations" in given:
            raise NotImplementedError("it has lengths, a layout or activations of its own")
        biases = w.new_zeros(len(w), 2 * w.shape[1]) if biases is None else biases
        results = []
        for way in range(len(w)):
            zeros = x.new_zeros(x.shape[1], r.shape[2])
            state = tuple(zeros if each is None else each[way] for each in first)
            input_bias, state_bias = biases[way].chunk(2)
            order = -1 if way == 1 or given.get("direction") == "reverse" else 1
            shown = []
            for from_input in F.linear(x, w[way], input_bias).unbind()[::order]:
                state = step(from_input, r[way], state_bias, state, given)
                shown.append(state[0])
            results.append((torch.stack(shown[::order]), *state))
        outputs, *last = zip(*results, strict=True)
        return torch.stack(outputs, 1), *map(torch.stack, last)

    return run


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Col2Im": _columns_to_image,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "DepthToSpace": _depth_to_space,
    "GRU": _recurrent(_gru_step, 1),
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LSTM": _recurrent(_lstm_step, 2),
    "LayerNormalization": _layer_norm,
    "MaxPool": _max_pool,
    "RMSNormalization": _rms_norm,
    "Resize": _resize,
    "SpaceToDepth": _space_to_depth,
}
