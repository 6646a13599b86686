"""Small models on which each built-in pass and rule fires, harvested from the traps and the tests of the passes.

So a new rule needs no entry anywhere: its before/after test is what `check_pass` starts from.
"""

import contextlib
import functools
import gc
import importlib.util
import inspect
import itertools
import random
import warnings
from collections import defaultdict
from pathlib import Path
from unittest import mock

import graphopt
from graphopt.collector import fewer_collections
from graphopt.io import serialized_size
from graphopt.manager import Instrument, PassManager
from graphopt.manager.catalog import builtin_passes
from graphopt.rewrite import Rule, RuleSet
from graphopt.testing.case import settled
from graphopt.testing.generation.feeds import with_feeds
from tests import support
from tests.traps import STANDARD_NAMES, load_trap

_PASS_TESTS = Path(__file__).parents[1] / "passes"
_MAX_NODES, _MAX_BYTES = 80, 1 << 17

_REPAIRS = {"avoid_ill_formed_body", "complete_stft_signal", "settle_disputed_sizes", "unset_negative_sizes"}
"""A model that needs one of these passes the checker only while its misfit is hidden, which another rule may show."""


class _Harvested(BaseException):
    """Ends a test once it has shown its model."""


@functools.cache
def examples():
    """By the name of a pass or rule: cases that it changes, then near misses that were written for it."""
    hits, misses = defaultdict(list), defaultdict(list)
    with warnings.catch_warnings(), fewer_collections():
        warnings.simplefilter("ignore")
        for manager, model, feeds in [*_from_tests(), *_from_traps()]:
            snapshots = _Snapshots()
            with contextlib.suppress(graphopt.GraphoptError):
                PassManager(manager.pipeline.parts, instruments=[snapshots], skip=manager.skip).run(model.copy())
            for name, snapshot in snapshots.before.items():
                if _REPAIRS & snapshots.before.keys() and name not in _REPAIRS:
                    continue
                seed = f"{name} {len(hits[name])}"  # a new test of one rule leaves the cases of the others as they are
                hits[name].append(functools.cache(functools.partial(_case, seed, snapshot, feeds)))
            for part in manager.pipeline.walk():
                if isinstance(part, Rule) and part.name not in snapshots.before and _is_subject(part, manager):
                    misses[part.name].append(functools.partial(_case, len(misses[part.name]), model, feeds))
    gc.freeze()  # or every later collection would scan all of these models
    return {name: (hits[name], misses[name]) for name in builtin_passes()}


def examples_for(name, limit=16, *, near_misses=True):
    """Some of each kind. Feeds are sought only now, since most examples are never asked for."""
    kinds = examples()[name][: 1 + near_misses]
    chosen = [make for kind in kinds for make in random.Random(0).sample(kind, min(len(kind), limit))]
    return [case for make in chosen if (case := make())]


def _case(seed, model, feeds):
    return (feeds and settled(model.copy(), feeds)) or with_feeds(random.Random(seed), model.copy())


def _is_subject(rule, manager):
    """Whether a test is about this rule, and does not merely run it among many."""
    sets = [part for part in manager.pipeline.parts if isinstance(part, RuleSet)]
    return any(rule in part.parts and len(part.parts) <= 3 for part in sets)


class _Snapshots(Instrument):
    """The model as it was just before each pass or rule first changed it."""

    def __init__(self):
        self.before = {}
        self._copy, self._copied_at = None, None

    def _snapshot(self):
        """Most passes change nothing, so one copy does for many."""
        version = self._model.graph, self._model.graph.edits
        if version != self._copied_at:
            self._copy, self._copied_at = self._model.copy(), version
        return self._copy

    def before_pass(self, current, model):
        self._model = model
        self._start = None if isinstance(current, Rule | RuleSet) or current.name in self.before else self._snapshot()

    def after_pass(self, current, model, record):
        if self._start and (record.edits or current.name == "annotate_shapes"):  # labels do not count as edits
            self.before[current.name] = self._start

    def allows(self, rewrite):
        if rewrite.rule not in self.before:
            self.before[rewrite.rule] = self._snapshot()
        return True


def _from_traps():
    for name in STANDARD_NAMES:
        trap = load_trap(name)
        yield PassManager(["default"]), graphopt.load(trap.model), trap.feeds


def _from_tests():
    found = []

    def note(manager, model, feeds=None):
        if len(model.graph) <= _MAX_NODES and serialized_size(model) <= _MAX_BYTES:
            found.append((manager, model.copy(), feeds and [feeds]))

    def run(manager, model):
        note(manager, model)
        raise _Harvested

    def assertion(passes, before, after=None, *, opset=18, feeds=None, **weights):
        with contextlib.suppress(_Harvested), mock.patch.object(PassManager, "run", run):
            count = len(found)
            try:
                support.apply(passes, support.build(before, opset, **weights))
            finally:
                found[count:] = [(manager, model, feeds and [feeds]) for manager, model, _ in found[count:]]

    for path in sorted(_PASS_TESTS.rglob("test_*.py")):
        if "random" in path.stem or "traps" in path.stem:  # generated models are no examples, and the traps are in
            continue
        spec = importlib.util.spec_from_file_location(f"harvested_{path.stem}", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for name, test in list(vars(module).items()):
            if name.startswith("test") and inspect.isfunction(test) and not _is_about_scale(name):
                stand_ins = {"assert_rewrites": assertion, "assert_unchanged": assertion}
                with mock.patch.dict(test.__globals__, stand_ins), mock.patch.object(PassManager, "run", run):
                    for arguments in _parameter_sets(test):
                        with contextlib.suppress(BaseException):  # such as for want of a fixture
                            test(**arguments)
    return found


def _is_about_scale(name):
    """Such a test would spend seconds on building a model that is of no use here."""
    return not {"deep", "huge", "large", "linear", "long", "many", "thousands"}.isdisjoint(name.split("_"))


def _parameter_sets(test):
    axes = []
    for mark in getattr(test, "pytestmark", ()):
        if mark.name == "parametrize":
            names, rows = mark.args[:2]
            names = names.replace(",", " ").split() if isinstance(names, str) else names
            rows = [row.values if hasattr(row, "marks") else (row,) if len(names) == 1 else row for row in rows]
            axes.append([dict(zip(names, row, strict=True)) for row in rows])
    return [{name: item for part in parts for name, item in part.items()} for parts in itertools.product(*axes)]
