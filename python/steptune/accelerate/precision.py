"""Mixed precision as Accelerate does it: autocast within the model, and results in float32."""

import torch
from accelerate.utils import convert_outputs_to_fp32

from ..torch.wrapping import Forward


def in_mixed_precision(device_type: str, dtype: torch.dtype, forward: Forward) -> Forward:
    mixed: Forward = convert_outputs_to_fp32(torch.autocast(device_type, dtype)(forward))
    return mixed
