"""onnx's node tests, as (name, case) pairs, and the judging of one by onnx's own rules."""

import functools
import re
import warnings
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tests.old_onnx import IS_OLD

_CORRECTED = re.compile(
    r"test_(adam_multiple|attention_.*qk_matmul_(bias.*|softcap)|l2normalization_axis_0|qlinearmatmul_.D_int8_.*"
    r"|maxunpool_export_with_output_shape|resize_downsample_scales_(cubic|linear)_align_corners)"
)
"""The expected values of these in onnx 1.20 differ from what the reference of onnx 1.24 computes."""


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the expected values overflows on purpose
        found = [case for case in load_model_tests(kind="node") if not (IS_OLD and _CORRECTED.fullmatch(case.name))]
    return {case.name: case if case.model else _from_files(case) for case in found}


def _from_files(case):
    """Older releases of onnx ship their tests as folders."""

    def read(folder, side, values):
        found = []
        for index in range(len(list(folder.glob(f"{side}_*.pb")))):
            Runner._load_proto(None, str(folder / f"{side}_{index}.pb"), found, values[index].type)
        return found

    case.model = onnx.load(Path(case.model_dir, "model.onnx"))
    graph, folders = case.model.graph, sorted(Path(case.model_dir).glob("test_data_set*"))
    case.data_sets = [(read(each, "input", graph.input), read(each, "output", graph.output)) for each in folders]
    return case


def check(case, prepared):
    for inputs, expected in case.data_sets:
        results = prepared.run(_arrays(inputs))
        Runner.assert_similar_outputs(_arrays(expected), results, rtol=case.rtol, atol=case.atol)


def _arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]
