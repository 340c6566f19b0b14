"""Compare steptune's loss and gradients with PyTorch's, through the command line.

    check_cases.py build/steptune CASE_FOLDER... [-- OPTIONS FOR `steptune run`]
    check_cases.py --describe CASE_FOLDER...

A case is a folder that make_cases.py wrote. test_cases.py makes the same comparison.
With `--set precision=bf16` among the options, the tolerances are those of bf16.

--describe writes the comparison down, for a machine that has h5diff but no h5py or onnx. Each
folder gets `options.txt`, with one word of `steptune run` a line, and `fp32.txt` and `bf16.txt`,
with the largest allowed difference and the name of one dataset a line.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import onnx

LOSS_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 1e-3  # Of each gradient's largest element.
GRADIENT_FLOOR = 1e-6  # Some gradients are zero but for rounding, such as those of key biases.

# At bf16, twice what PyTorch's autocast errs by on tests/cases. Its gradients are off by about 1%
# of their norm, and single elements by up to 5% of their gradient's largest. With batch norms over
# so few values, and ReLUs that rounding flips, those become 9% and 22%.
BF16_GRADIENT_TOLERANCE, BF16_BATCH_NORM_TOLERANCE = 0.1, 0.45
BF16_FLOOR = 0.01  # That share of the largest element of all is added to each gradient's largest.
BF16_LOSS_TOLERANCE = 2**-8  # One rounding.


def dimension_options(model: Path, data: Path) -> list[str]:
    """A --dim for each dynamic axis of the model, sized as in the data."""
    with h5py.File(data) as file:
        sizes = {
            axis.dim_param: size
            for value in onnx.load(model, load_external_data=False).graph.input
            for axis, size in zip(
                value.type.tensor_type.shape.dim, file["inputs"][value.name].shape, strict=True
            )
            if axis.dim_param
        }
    return [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]


def case_options(case: Path) -> list[str]:
    with h5py.File(case / "reference.h5") as file:
        loss = file.attrs["loss"]
    return ["--loss", loss, *dimension_options(case / "model.onnx", case / "reference.h5")]


def run_arguments(case: Path, saved: Path) -> list[str]:
    """The arguments that make steptune save the case's gradients."""
    return [
        *("run", str(case / "model.onnx"), "--data", str(case / "reference.h5")),
        *("--steps", "1", "--warmup", "0", "--save-gradients", str(saved), *case_options(case)),
    ]


def read_step(path: Path) -> tuple[float, dict[str, np.ndarray]]:
    """The loss, and the gradients by name. A name with slashes is stored as nested groups."""
    with h5py.File(path) as file:
        group = file["grads"]
        names: list[str] = []
        group.visit(names.append)
        gradients = {n: group[n][()] for n in names if isinstance(group[n], h5py.Dataset)}
        return float(file["loss"][()]), gradients


def tolerances(reference: Path, precision: str) -> tuple[float, dict[str, float]]:
    """How far the loss may be off, and any element of each gradient."""
    loss, gradients = read_step(reference)
    largest = {name: float(np.abs(gradient).max()) for name, gradient in gradients.items()}
    if precision == "bf16":
        nodes = onnx.load(reference.with_name("model.onnx"), load_external_data=False).graph.node
        has_batch_norm = any(node.op_type == "BatchNormalization" for node in nodes)
        share = BF16_BATCH_NORM_TOLERANCE if has_batch_norm else BF16_GRADIENT_TOLERANCE
        loss_share, floor = BF16_LOSS_TOLERANCE, share * BF16_FLOOR * max(largest.values())
    else:
        loss_share, share, floor = LOSS_TOLERANCE, GRADIENT_TOLERANCE, GRADIENT_FLOOR
    return loss_share * abs(loss), {name: share * size + floor for name, size in largest.items()}


def differences(saved: Path, reference: Path, precision: str = "fp32") -> Iterator[str]:
    """Every way in which the saved step disagrees with the reference."""
    (loss, actual), (expected_loss, expected) = read_step(saved), read_step(reference)
    loss_tolerance, allowed = tolerances(reference, precision)
    if not abs(loss - expected_loss) <= loss_tolerance:
        yield f"loss {loss}, expected {expected_loss}"
    for name in sorted(actual.keys() - expected.keys()):
        yield f"{name}: trained, but not by PyTorch"
    for name, gradient in expected.items():
        if name not in actual:
            yield f"{name}: not trained"
        elif actual[name].shape != gradient.shape:
            yield f"{name}: shape {actual[name].shape}, expected {gradient.shape}"
        else:
            error, largest = np.abs(actual[name] - gradient).max(), np.abs(gradient).max()
            if not error <= allowed[name]:  # So that NaN fails.
                yield f"{name}: off by {error:.2g}, where the largest element is {largest:.2g}"


def check(program: str, case: Path, options: list[str]) -> list[str]:
    with TemporaryDirectory() as scratch:
        saved = Path(scratch, "gradients.h5")
        command = [program, *run_arguments(case, saved), *options]
        run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        if run.returncode:
            return [f"exit {run.returncode}: {run.stderr.strip()}"]
        sys.stderr.write(run.stderr)  # A warning may name a kernel that was dropped.
        precision = "bf16" if "precision=bf16" in options else "fp32"
        return list(differences(saved, case / "reference.h5", precision))


def describe(case: Path) -> None:
    (case / "options.txt").write_text("".join(f"{word}\n" for word in case_options(case)))
    for precision in "fp32", "bf16":
        loss, gradients = tolerances(case / "reference.h5", precision)
        rows = {"/loss": loss} | {f"/grads/{name}": most for name, most in gradients.items()}
        (case / f"{precision}.txt").write_text("".join(f"{t:.6g} {n}\n" for n, t in rows.items()))


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    if split < 2:
        sys.exit(__doc__)
    program, *cases = arguments[:split]
    if program == "--describe":
        for case in map(Path, cases):
            describe(case)
        return 0
    failed = 0
    for case in map(Path, cases):
        problems = check(program, case, arguments[split + 1 :])
        for problem in problems:
            print(f"{case.name}: {problem}")
        failed += bool(problems)
    print(f"{len(cases) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
