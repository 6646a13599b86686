"""Providers that run on the host and take some operators, as those of other people would."""

import graphopt
from graphopt.errors import UnsupportedError
from graphopt.runtime.executor import Executor
from graphopt.runtime.provider import CompilingProvider, CPUProvider, Provider


def model(signature, body, *, functions="", opset=20):
    imports = f'"" : {opset}' + ', "local" : 1' * bool(functions)
    return graphopt.load(f"<ir_version: 10, opset_import: [{imports}]> g {signature} {{ {body} }} {functions}".encode())


class NodeChip(Provider):
    name = "NodeChip"

    def __init__(self, operators):
        self.operators, self.bound = operators.split(), []

    def refusal(self, node):
        return None if node.op in self.operators else f"lacks {node.op}"

    def bind(self, node):
        self.bound.append(node.op)
        return CPUProvider().bind(node)


class RegionChip(CompilingProvider):
    """It accepts the operators that it `declines`, but does not compile them."""

    name = "RegionChip"

    def __init__(self, operators, declines=""):
        self.operators, self.declines, self.compiled, self.ran = operators.split(), declines.split(), [], []

    def refusal(self, node):
        return None if node.op in self.operators + self.declines else f"lacks {node.op}"

    def compile(self, model):
        model.check()
        assert all(value.initializer is None for value in model.graph.inputs), "a compiler may take a default as fixed"
        ops = " ".join(node.op_type for node in model.graph)
        if any(node.op in self.declines for node in model.graph.walk()):
            raise UnsupportedError("no can do")
        self.compiled.append(ops)
        executor, names = Executor(model), [value.name for value in model.graph.inputs]

        def run(*inputs):
            self.ran.append(ops)
            return tuple(executor.run(dict(zip(names, inputs, strict=True))))

        return run
