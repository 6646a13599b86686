"""Tiny models that careless optimizers break. Each file says how, and holds the model as ONNX text with its feeds.

ONNX text has no sparse initializers, so those are listed beside it.
"""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from tests.old_onnx import IS_OLD

FOLDER = Path(__file__).parent
_QUOTED_SIZES = {"dims_empty_name", "dims_question_mark"}
"""An old onnx cannot parse them."""
NAMES = sorted(file.stem for file in FOLDER.glob("*.toml") if not (IS_OLD and file.stem in _QUOTED_SIZES))
STANDARD_NAMES = [name for name in NAMES if not name.startswith("domain_")]
"""Those that hold only standard operators, and so run on our executor."""


@dataclass
class Trap:
    trap: str
    model: onnx.ModelProto
    feeds: list
    checker_valid: bool = True
    keep_ops: list = field(default_factory=list)
    max_bytes: int | None = None


def load_trap(name):
    case = tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    model = onnx.parser.parse_model(case.pop("model"))
    graphs = {graph.name: graph for graph in all_graphs(model.graph)}
    for sparse in case.pop("sparse", ()):
        values = onnx.numpy_helper.from_array(np.array(sparse["values"], np.float32), sparse["name"])
        indices = onnx.numpy_helper.from_array(np.array(sparse["indices"], np.int64))
        tensor = onnx.helper.make_sparse_tensor(values, indices, sparse["shape"])
        graphs[sparse["graph"]].sparse_initializer.append(tensor)
    dtypes = {v.name: onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in model.graph.input}
    feeds = [
        {name: np.array(feed["data"], dtypes[name]).reshape(feed["shape"]) for name, feed in feed_set.items()}
        for feed_set in case.pop("feeds")
    ]
    return Trap(model=model, feeds=feeds, **case)


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)
