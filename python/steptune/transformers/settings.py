"""The settings of a Trainer that no plan can go with, and those whose place a plan takes."""

from transformers import Trainer, TrainingArguments

from ..accelerate.applying import refuse_other_parallelism
from ..torch.plan import PlanError

LEAST_VERSION = "5.27"


def refuse_misfits(trainer: Trainer) -> None:
    if not hasattr(trainer, "get_resumed_dataloader"):
        raise PlanError(f"steptune needs transformers {LEAST_VERSION} or later for its Trainer")
    refuse_other_parallelism(trainer.accelerator)
    args = trainer.args
    if trainer.model_init is not None:
        cause = "model_init, which makes a new model in train(); give it model= instead"
    elif args.use_liger_kernel:
        cause = "use_liger_kernel, which changes the model in train(); patch the model first"
    elif args.n_gpu > 1:
        cause = (
            f"DataParallel on {args.n_gpu} GPUs; start a process for each with torchrun, or name "
            "one in CUDA_VISIBLE_DEVICES"
        )
    elif trainer.is_model_parallel or trainer.is_distributed_loading_by_transformers:
        cause = "a model that was spread over devices when it was loaded; load it on the host"
    elif "lomo" in args.optim or "layerwise" in args.optim:
        cause = f"optim={args.optim.value}, which updates in the backward pass; choose another"
    else:
        return
    raise PlanError(f"a plan cannot go with the trainer's {cause}")


def turn_off_checkpointing(args: TrainingArguments) -> None:
    args.activation_checkpointing = args.gradient_checkpointing = False


def turn_off_compiling(args: TrainingArguments) -> None:
    args.torch_compile, args.torch_compile_backend, args.torch_compile_mode = False, None, None
