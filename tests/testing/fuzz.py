"""`make fuzz`: generated models through the default pipeline, and our runtime against onnxruntime.

Each case has a number, from which it can be made again: `python -m tests.testing.fuzz --start N --count 1`.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

import graphopt
from graphopt.errors import GraphoptError, RuleWarning
from graphopt.ir import TensorType
from graphopt.ir.traits import Trait, is_random
from graphopt.optimizer.planning import manager_for
from graphopt.passes.pipelines import DEFAULT
from graphopt.rewrite import PatternRule
from graphopt.runtime.executor.monitors import Monitor
from graphopt.testing import Case
from graphopt.testing.comparison import Comparison
from graphopt.testing.examination import Examiner, checker_problem, is_valid
from graphopt.testing.generation.feeds import random_feeds
from graphopt.testing.generation.graphs import in_context, random_case, some_operators
from graphopt.testing.generation.motifs import MOTIFS, UNKNOWN_OPERATOR, inside_unknown_operator, motif_case
from graphopt.testing.generation.mutations import mutated
from graphopt.testing.generation.patterns import pattern_case
from graphopt.testing.interfaces import interface_problem
from graphopt.testing.judges import Judge, OnnxruntimeJudge
from graphopt.testing.shrinking import shrink
from graphopt.testing.verdicts import Verdict
from tests.testing import corpus
from tests.testing.facts import false_fact
from tests.testing.onnxruntime_replay import Unexplained, difference, explanations

_LAYOUT = ("Transpose", "Transpose", "Reshape", "Add", "Mul", "Relu", "ReduceSum", "Softmax", "Concat", "Split", "If")
_MOTIF_SHARE = 0.12
_ASSUMING = {"fuse_attention", "fuse_rotary_embedding"}
_TARGET_OPSETS = (23, 13, 23, 18, 23, 21)


def make_case(number, random_share=0.5):
    """A motif, a random graph, or else one near some rule's pattern or tests."""
    rng, case = random.Random(number), None
    motif = rng.choice(MOTIFS) if rng.random() < _MOTIF_SHARE else None
    while motif and case is None:
        case = motif_case(rng, motif)
        if case and rng.random() < 0.4:
            case = rng.choice([mutated, in_context])(rng, case) or case
    while case is None:
        roll = rng.random()
        if roll < random_share:
            is_long = rng.random() < 0.15  # rules that work on whole regions go wrong only in these
            steps = [rng.getrandbits(32) for _ in range(rng.randint(8, 20) if is_long else rng.randint(2, 7))]
            case = random_case(rng.getrandbits(32), steps, _few_operators(rng) if is_long else None)
            continue
        if roll < 0.65:
            case = pattern_case(rng, rng.choice([part for part in DEFAULT.walk() if isinstance(part, PatternRule)]))
        else:
            hits, misses = rng.choice(list(corpus.examples().values()))
            case = hits and rng.choice(hits + misses)()
        for change in rng.choices([mutated, in_context], k=rng.randint(1, 3)):
            case = (change(rng, case) or case) if case else None
    return case


def _few_operators(rng):
    return rng.sample(some_operators(rng), 3) + rng.sample(_LAYOUT, rng.randint(0, 5))


class Fuzzer:
    """Each check answers with the kind of fault and its details, or None."""

    def __init__(self):
        self.tally = Counter()
        self.hits = Counter()
        self._last = None, None, None
        self._examiners = {
            opset: Examiner(manager_for({"opset": opset}).pipeline.parts) for opset in {None, *_TARGET_OPSETS}
        }
        self._target = None

    def checks(self, number):
        """Every case goes through the pipeline and against onnxruntime. The other checks take turns."""
        turns = [
            [self.tuned],
            [self.idempotence, self.inferred_shapes],
            [self.optimized_in_onnxruntime, self.some_outputs],
            [self.idempotence, self.round_trip, self.as_a_foreign_body],
            [self.pipeline_at_a_later_opset, self.some_outputs],
            [self.idempotence, self.inferred_shapes, self.at_fixed_shapes],
        ]
        self._target = _TARGET_OPSETS[number // len(turns) % len(_TARGET_OPSETS)]
        return [self.pipeline, self.onnxruntime, *turns[number % len(turns)]]

    def inferred_shapes(self, case):
        detail = false_fact(case)
        return detail and ("a false fact", detail)

    def round_trip(self, case):
        proto = case.model.to_proto()
        return None if graphopt.load(proto.SerializeToString()).to_proto() == proto else ("not the same", "")

    def pipeline(self, case, opset=None):
        examiner = self._examiners[opset]
        outcome = examiner.examine(case)
        self._last = case, examiner, outcome.result
        self.hits += outcome.hits
        self.tally["changed by the pipeline"] += outcome.fired and opset is None
        if outcome.fault == "changes the results" and opset and _ASSUMING & outcome.hits.keys():
            outcome = examiner.examine(Case(case.model, [feeds for feeds in case.feeds if _is_regular(case, feeds)]))
            self.tally["explained: opset=23 assumes regular inputs to attention"] += not outcome.fault
        if outcome.fault:
            return outcome.fault, f"{outcome.detail}\nFired: {', '.join(outcome.hits)}\n{outcome.result}"
        return None

    def idempotence(self, case):
        if self._last[0] is not case:
            self.pipeline(case)
        _, examiner, result = self._last
        if result is None:
            return None
        self.tally["cases optimized twice"] += 1
        once = result.to_proto()
        twice, report = examiner.transform(graphopt.load(once))
        if twice.to_proto() != once:
            return "a second run changes it", f"then fired: {', '.join(report.hits)}\n{result}\n{twice}"
        return None

    def pipeline_at_a_later_opset(self, case):
        if not 7 <= case.model.graph.opset < self._target:  # conversion refuses older ones
            return None
        self.tally["cases converted to a later opset"] += 1
        return self.pipeline(case, self._target)

    def at_fixed_shapes(self, case):
        """Fixing the inputs at sizes where the model runs gives a valid model that computes the same."""
        feeds = case.feeds[0]
        fed = {value.name: value.declared for value in case.model.graph.inputs if value.initializer is None}
        shapes = {name: feeds[name].shape for name in fed if isinstance(feeds.get(name), np.ndarray)}
        if _draws(case.model) or all(fed[name].shape == shape for name, shape in shapes.items()):
            return None
        self.tally["cases with their input shapes fixed"] += 1
        result = graphopt.optimize(case.model, input_shapes=shapes, skip=["check_result"])
        if (detail := checker_problem(result)) and not checker_problem(case.model):
            return "gives an invalid model", f"{detail}\n{result}"
        return _differs(Judge(case.model), Judge(result), [feeds])

    def some_outputs(self, case):
        """A session gives an output wherever the nodes that it needs can run, whatever the others would do."""
        outputs = case.model.graph.outputs
        if len(outputs) < 2 or _draws(case.model):
            return None
        session = _Session(case.model, compiled=False)
        for slot in {1, len(outputs) - 1}:
            part = _part(case.model, slot)
            judge, needed = Judge(part, strict=True), {value.name for value in part.graph.inputs if value.users}
            runnable = [feeds for feeds in _unrelated_feeds(case.model) if _runs(judge, feeds)]
            runnable += [{name: feeds[name] for name in needed & feeds.keys()} for feeds in case.feeds[:1]]
            self.tally["runs of a single output"] += len(runnable)
            session.outputs = [outputs[slot].name]
            if fault := _differs(Judge(part), session, runnable):
                return fault
        return None

    def as_a_foreign_body(self, case):
        """As the body of an unknown operator, the model keeps its interface and its results."""
        if case.model.ir_version < 4 or _draws(case.model):
            return None
        self.tally["cases inside an unknown operator"] += 1
        host = inside_unknown_operator(case)
        before = _body_alone(host)
        for result in (graphopt.load(host).to_proto(), graphopt.optimize(host)):
            after = _body_alone(result)
            if detail := interface_problem(before, after):
                return "changes the body's interface", detail
        return _differs(Judge(case.model), Judge(after), case.feeds)

    def tuned(self, case):
        """A session as users get it, optimized and compiled, against the plain kernels."""
        if _draws(case.model):
            return None
        self.tally["cases on the tuned path"] += 1
        judge = Judge(case.model)
        feed_sets = [feeds for feeds in case.feeds if not _leaves_half_range(judge, feeds)]
        self.tally["explained: a session's float16 does not overflow between nodes"] += len(feed_sets) < len(case.feeds)
        return _differs(judge, _Session(case.model), feed_sets)

    def onnxruntime(self, case):
        """Our executor and onnxruntime give the same."""
        theirs = _in_onnxruntime(case)
        self.tally["cases that onnxruntime refuses"] += theirs is None
        ours = Judge(case.model) if theirs else None
        for feeds, results in theirs or ():
            self.tally["runs that onnxruntime fails" if results is None else "runs compared with onnxruntime"] += 1
            if results is not None and (fault := self._unexplained(ours, feeds, results)):
                return fault
        return None

    def optimized_in_onnxruntime(self, case):
        """The result loads and runs there wherever the original does, and gives what our executor gives."""
        if (before := _in_onnxruntime(case)) is None:
            return None
        optimized = graphopt.optimize(case.model)
        ours, theirs = Judge(optimized), OnnxruntimeJudge(optimized)
        for feeds in (feeds for feeds, results in before if results is not None):
            self.tally["runs of optimized models in onnxruntime"] += 1
            if fault := self._unexplained(ours, feeds, theirs.run(feeds)):
                return fault[0], f"{fault[1]}\n{optimized}"
        return None

    def _unexplained(self, ours, feeds, theirs):
        if not (reason := difference(ours, feeds, ours.run(feeds), theirs)):
            return None
        try:
            self.tally.update(f"explained: {why}" for why in explanations(ours.model, feeds, theirs))
        except Unexplained as rest:
            return f"differs at {str(rest).split()[0]}", f"{reason}; {rest}"
        return None


def _in_onnxruntime(case):
    """Each set of feeds with its results, or None where the run fails. None if the model is refused."""
    try:
        judge = OnnxruntimeJudge(case.model)
    except GraphoptError:
        return None

    def results(feeds):
        with contextlib.suppress(GraphoptError):
            return judge.run(feeds)

    return [] if _draws(case.model) else [(feeds, results(feeds)) for feeds in case.feeds]


class _Session:
    def __init__(self, model, compiled=True):
        options = graphopt.SessionOptions(intra_op_num_threads=1)
        options.add_session_config_entry("graphopt.jit", str(int(compiled)))
        self._session = graphopt.InferenceSession(model, options)
        self.outputs = None

    def run(self, feeds):
        return self._session.run(self.outputs, feeds)


def _differs(judge, other, feed_sets):
    found = Comparison(judge, other).run(feed_sets, [judge.run(feeds) for feeds in feed_sets])
    return ("differs", found.reason) if found.verdict is Verdict.DIFFERENT else None


class _HalfOverflow(Monitor):
    """Sees a node turn finite operands into an infinite float16 that another node reads."""

    seen = False

    def after(self, node, inputs, outputs):
        for value, result in zip(node.outputs, outputs, strict=False):
            is_half = isinstance(result, np.ndarray) and result.dtype == np.float16
            if is_half and node.op != "Cast" and any(not user.is_marker for user in value.users):
                floats = [item for item in inputs if isinstance(item, np.ndarray) and item.dtype.kind == "f"]
                overflowed = np.isinf(result)
                for item in floats:
                    is_aligned = Trait.BROADCASTING in node.traits and node.opset >= 7
                    overflowed = overflowed & (np.isfinite(item) if is_aligned else np.isfinite(item).all())
                self.seen |= bool(overflowed.any())


def _leaves_half_range(judge, feeds):
    judge.run(feeds, overflow := _HalfOverflow())
    return overflow.seen


def _runs(judge, feeds):
    with contextlib.suppress(GraphoptError):
        return judge.run(feeds) is not None


def _part(model, slot):
    """What computes one output."""
    part = model.copy()
    part.graph.set_outputs([part.graph.outputs[slot]])
    graphopt.PassManager(["remove_dead_nodes"]).run(part)
    return part


def _unrelated_feeds(model):
    """Feeds in which axes need not agree, whatever their names."""
    model = model.copy()
    if not all(isinstance(value.declared, TensorType) for value in model.graph.inputs):
        return []
    for value in model.graph.inputs:
        if shape := value.declared.shape:
            value.declared = replace(value.declared, shape=tuple(n if isinstance(n, int) else -1 for n in shape))
    return random_feeds(random.Random(0), model)


def _body_alone(host):
    body = next(node for node in host.graph.node if node.op_type == UNKNOWN_OPERATOR).attribute[0].g
    versions = {"ir_version": host.ir_version, "opset_imports": host.opset_import}
    return graphopt.load(onnx.helper.make_model(body, functions=host.functions, **versions))


def _is_regular(case, feeds):
    """Whether the feeds are sure to meet what docs/opsets.md says is assumed: finite, and no dynamic size of 0 or 1."""
    fed = [(value.declared.shape, feeds[value.name]) for value in case.model.graph.inputs if value.name in feeds]
    sizes = [pair for shape, item in fed for pair in zip(shape, item.shape, strict=True)]
    return all(np.isfinite(item).all() for _, item in fed) and all(size > 1 or size == dim for dim, size in sizes)


def _draws(model):
    return any(is_random(node) for graph in model.roots() for node in graph.walk())


def _attempt(check, case):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuleWarning)
            return check(case)
    except Exception as problem:
        return f"raises {type(problem).__name__}", str(problem)


def examine(number, fuzzer, announce=lambda check: None, random_share=0.5):
    """The report of the first fault in a case, if it has any."""
    case = make_case(number, random_share)
    fuzzer.tally["cases"] += 1
    for check in fuzzer.checks(number):
        announce(check.__name__)
        fault = _attempt(check, case)
        if fault and not is_valid(case.model):
            fuzzer.tally["cases dropped as invalid"] += 1
            return None
        if fault:
            return _report(fuzzer, check, case, fault[0])
    return None


def fuzz(numbers, total, deadline):
    """Yields each fault's number and report. The work is done in a child process, since onnxruntime can crash."""
    context = multiprocessing.get_context("fork")
    current = context.Array("c", 64, lock=False)

    def work(numbers, pipe):
        fuzzer = Fuzzer()
        for number in numbers:
            fuzzer.tally, fuzzer.hits = Counter(), Counter()
            report = examine(number, fuzzer, lambda check: setattr(current, "value", check.encode()))
            pipe.send((fuzzer.tally, fuzzer.hits, report))

    while numbers:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(numbers, sender), daemon=True)
        child.start()
        sender.close()
        while numbers and child:
            if time.monotonic() > deadline:
                child.terminate()
                child.join()
                return
            number, numbers = numbers[0], numbers[1:]
            try:
                tally, hits, report = receiver.recv()
            except EOFError:
                child.join()
                theirs = child.exitcode < 0 and current.value == b"onnxruntime"  # on the original model
                tally, hits = Counter({"cases": 1, "cases that crash onnxruntime": theirs}), Counter()
                report = None if theirs else f"{current.value.decode()}: the process ends with {child.exitcode}"
                child = None
            total.tally += tally
            total.hits += hits
            if report:
                yield number, report
        if child:
            child.join()


def _report(fuzzer, check, case, kind):
    def fails(smaller):
        return (_attempt(check, smaller) or [""])[0] == kind and is_valid(smaller.model)

    counts = fuzzer.tally.copy(), fuzzer.hits.copy()
    case = shrink(case, fails)
    detail = (_attempt(check, case) or [kind, "it did not happen again"])[1]
    fuzzer.tally, fuzzer.hits = counts
    return f"{check.__name__}: {kind}: {detail}\n{case.as_code()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--faults", type=Path, help="a folder for the reports, in place of standard output")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    np.seterr(all="ignore")
    fuzzer, faults = Fuzzer(), 0
    corpus.examples()
    examine(0, Fuzzer())  # so that no child has anything left to import
    for number, report in fuzz(range(arguments.start, arguments.start + arguments.count), fuzzer, deadline):
        faults += 1
        print(f"case {number}: {report.splitlines()[0] if arguments.faults else report}", flush=True)
        if arguments.faults:
            arguments.faults.mkdir(parents=True, exist_ok=True)
            (arguments.faults / f"{number}.txt").write_text(report, "utf-8")
    for what, count in fuzzer.tally.most_common():
        print(f"{count:8} {what}")
    print(f"{len(fuzzer.hits):8} rules and passes fired\n{faults:8} faults, in {sum(os.times()[:4]):.0f} CPU seconds")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
