"""The flags for deployment jobs."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from graphopt.cli.arguments import add_shape_arguments, comma_separated, dynamic_axes, input_shapes

if TYPE_CHECKING:
    from graphopt.optimizer import Options


class _ExtendByEach(argparse.Action):
    """Like `extend`, for several words of which each gives a list."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: Any, option: object = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), *(item for items in values for item in items)])


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_argument_group("deployment")
    add_shape_arguments(jobs, "set")
    jobs.add_argument(
        "--input-shapes",
        "--overwrite-input-shape",
        dest="input_shape",
        type=input_shapes,
        nargs="+",
        action=_ExtendByEach,
        metavar="NAME:SHAPE",
        help="like --input-shape, for several inputs (as in onnxslim and onnxsim)",
    )
    jobs.add_argument(
        "--dynamic-axis",
        type=dynamic_axes,
        action="extend",
        default=[],
        metavar="NAME:0=batch",
        help="make a fixed axis of an input dynamic again (repeatable)",
    )
    for flag, effect in (("--inputs", "start"), ("--outputs", "end")):
        cut = f"cut the model to {effect} at these values"
        jobs.add_argument(flag, type=comma_separated, nargs="+", action="extend", default=[], metavar="A,B", help=cut)
    jobs.add_argument(
        "--fp16", action="store_true", help="convert to float16 where it is safe; inputs and outputs stay float32"
    )
    samples = "calibration data, for --fp16 and for passes that need data: .npz files or test_data_set folders"
    jobs.add_argument("--calibration", metavar="FOLDER", help=samples)
    jobs.add_argument(
        "--freeze-initializers", action="store_true", help="turn initializers that are also graph inputs into constants"
    )
    jobs.add_argument("--drop-unused-inputs", action="store_true", help="remove unused graph inputs")


def job_options(arguments: argparse.Namespace) -> Options:
    axes: dict[str, dict[int, str]] = {}
    for name, axis, label in arguments.dynamic_axis:
        axes.setdefault(name, {})[axis] = label
    return {
        "input_shapes": dict(arguments.input_shape),
        "dims": dict(arguments.dim),
        "dynamic_axes": axes,
        "inputs": [name for names in arguments.inputs for name in names],
        "outputs": [name for names in arguments.outputs for name in names],
        "fp16": arguments.fp16,
        "calibration": arguments.calibration,
        "freeze_initializers": arguments.freeze_initializers,
        "drop_unused_inputs": arguments.drop_unused_inputs,
    }
