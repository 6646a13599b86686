"""Inlining of function calls, and of branches that are always taken."""

from collections.abc import Sequence
from typing import Any

from graphopt.errors import unknown_name
from graphopt.ir import Function, Graph, Model, Node, Value, splice
from graphopt.manager import Context, graph_pass
from graphopt.ops import find_schema
from graphopt.rewrite import Rewriter, known, node_rule, require


@graph_pass
def inline_functions(model: Model, context: Context, *, keep: Sequence[str] = ()) -> None:
    """Inline the calls of model-local functions, and remove the functions that are no longer called.

    Those that `keep` names, as `Name` or `domain::Name`, stay calls.
    """
    names = {key: (function.name, function.op) for key, function in model.functions.items()}
    for name in sorted(set(keep).difference(*names.values())):
        raise unknown_name("function", name, (full for _, full in names.values()))
    if not model.functions:
        return
    inlinable = {
        key
        for key, function in model.functions.items()
        if set(keep).isdisjoint(names[key]) and _means_the_same_in(function, model)
    }
    while calls := [(node, f) for node in model.graph.walk() if (f := model.callee(node)) and f.key in inlinable]:
        for node, function in calls:
            if not _means_the_same_in(function, model):  # another function has since brought in a domain
                inlinable.discard(function.key)
            elif node.alive:
                _inline_call(node, function)
                context.count("inline_functions")
    if not model.training:  # training info may call them too
        drop_uncalled_functions(model)


@node_rule("If")
def inline_constant_if(node: Node, rewriter: Rewriter) -> None:
    """Replace an If whose condition is known by the branch that it takes."""
    condition = known(node.operands[0].ints, "the condition")
    require(len(condition) == 1, "the condition is not a single value")
    branch: Graph = node.get("then_branch" if condition[0] else "else_branch")
    require(len(branch.outputs) == len(node.outputs) and not branch.inputs, "the branch is ill-formed")
    rewriter.begin(node)
    copies: dict[Value, Value] = {}
    splice(branch, node.graph, node, copies)
    replace_node(node, [copies[value] for value in branch.outputs])


def _means_the_same_in(function: Function, model: Model) -> bool:
    """A function has opsets of its own. Each of its operators must be the same version under the model's."""
    for node in function.body.walk():
        outer = model.opsets.get(node.domain, node.opset)
        same = outer == node.opset or (node.schema is not None and node.schema is find_schema(node.op, outer))
        if not same and not model.callee(node):
            return False
    return True


def _inline_call(call: Node, function: Function) -> None:
    graph, body = call.graph, function.body
    given = {**function.attributes, **call.attributes}
    for domain in dict.fromkeys(node.domain for node in body.walk()):
        graph.opsets.setdefault(domain, body.opsets.get(domain, 1))
    arguments: dict[Value, Any] = {parameter: call.input(slot) for slot, parameter in enumerate(body.inputs)}
    copies = dict(arguments)
    splice(body, graph, call, copies, given)
    for value, copy in copies.items():
        if value not in arguments and copy.producer is not None and not copy.is_output:
            copy.type = copy.declared = copy.contents = None  # they described some call, not this one
    replace_node(call, [copies[value] for value in body.outputs])


def replace_node(node: Node, results: Sequence[Value | None]) -> None:
    """Give the uses and the names of a node's outputs to other values, and remove it."""
    graph, renamed = node.graph, set()
    for old, new in zip(node.outputs, results, strict=False):
        if old.users and new is not None:
            keeps_name = not old.is_output and not new.is_output and new not in renamed
            graph.replace_uses(old, new)
            if keeps_name:
                graph.pass_name(old, new)
            renamed.add(new)
    graph.remove(node)


def drop_uncalled_functions(model: Model) -> None:
    called, domains, pending = set(), {""}, [model.graph]
    while pending:
        for node in pending.pop().walk():
            domains.add(node.domain)
            if (function := model.callee(node)) and function.key not in called:
                called.add(function.key)
                pending.append(function.body)
    for domain in {function.domain for function in model.functions.values()} - domains:
        if len(model.opsets) > 1:
            model.opsets.pop(domain, None)
    model.functions = {key: function for key, function in model.functions.items() if key in called}
