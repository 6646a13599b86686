"""Takes each guard out of the built-in rules in turn, and reports which removals `check_pass` notices.

A guard is a call of `require`. Each rule is searched once, as `check_pass` does it, from the models in its tests on
which it fires. The near misses that were written for its guards are withheld. A removal can only matter on a case
that the guard declined, so just those cases are run again without it.
"""

import argparse
import ast
import contextlib
import functools
import random
import sys
import time
import tomllib
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from graphopt.collector import fewer_collections
from graphopt.rewrite import require
from graphopt.testing.checking import failure
from graphopt.testing.closeness import Precision
from graphopt.testing.examination import Examiner
from graphopt.testing.exploration import FULL_CHECK, explore
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.generation.search import Search
from tests.testing.corpus import examples_for
from tests.testing.test_builtin_passes import CHECKED, passes_for

SURVIVORS = Path(__file__).with_name("surviving_guards.toml")
HOLES = "holes"

_PREFIX = "graphopt.passes."
_MOST_EXAMPLES = 100
_LEAST_CASES = 30
"""After so many, a rule is left once each guard that it has come to is noticed, excused or sought often enough."""
_MOST_SEARCHES = 3
_TRIES_OF_EXCUSED = 20
"""In case the excuse is wrong."""


def guards_of(module):
    """The name of the guard on each line: its module, its function and its reason."""
    names, taken = {}, Counter()
    for function in ast.walk(ast.parse(Path(module.__file__).read_text("utf-8"))):
        for call in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "require" and call.lineno not in names:
                reason = getattr(call.args[-1], "value", None)
                reason = reason if isinstance(reason, str) else ast.unparse(call.args[-1])
                name = f"{module.__name__.removeprefix(_PREFIX)}.{function.name}: {reason}"
                taken[name] += 1
                name += f" ({taken[name]})" * (taken[name] > 1)
                names |= dict.fromkeys(range(call.lineno, call.end_lineno + 1), name)
    return names


class Switchboard:
    """Stands in for `require` in the built-in passes. It notes what each guard says, and overrules one."""

    def __init__(self):
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(_PREFIX)]
        self._lines = {module: guards_of(module) for module in modules if vars(module).get("require") is require}
        self.reached, self.declined, self.removed = set(), set(), None

    @property
    def guards(self):
        return {name for lines in self._lines.values() for name in lines.values()}

    @contextlib.contextmanager
    def installed(self):
        with contextlib.ExitStack() as stack:
            for module, lines in self._lines.items():
                stack.enter_context(mock.patch.object(module, "require", self._stand_in(lines)))
            yield

    def _stand_in(self, lines):
        def switched(condition, reason):
            name, holds = lines[sys._getframe(1).f_lineno], bool(condition)
            if self.removed is None:
                self.reached.add(name)
                self.declined.update(() if holds else [name])
            require(holds or name == self.removed, reason)

        return switched

    def examine_without(self, guard, examiner, case):
        self.removed = guard
        try:
            return examiner.examine(case)
        finally:
            self.removed = None


@dataclass
class Findings:
    rules: list = field(default_factory=list)
    noticed: dict = field(default_factory=dict)
    """By guard: what went wrong without it."""
    reached_by: dict = field(default_factory=dict)
    """By guard: the rules that came to it."""
    declined: Counter = field(default_factory=Counter)
    """By guard: on how many cases it declined."""
    rewritten: Counter = field(default_factory=Counter)
    """By guard: how many of those got a further rewrite without it. If none, other guards may make it needless."""
    searches: Counter = field(default_factory=Counter)
    """By guard: how many whole searches it has survived."""
    faults: dict = field(default_factory=dict)
    """By rule: the report of a failure with all guards in place."""
    at_extremes: set = field(default_factory=set)
    """The rules that are inexact, and differ on extreme or infinite numbers alone: see docs/limits.md."""

    def update(self, other):
        self.rules += other.rules
        for guard, rules in other.reached_by.items():
            self.reached_by.setdefault(guard, []).extend(rules)
        for name in ("noticed", "declined", "rewritten", "searches", "faults", "at_extremes"):
            getattr(self, name).update(getattr(other, name))


def mutate_rule(name, board, findings, excused, *, cases=FULL_CHECK, seed=0, examples=None):
    passes = passes_for(name)
    examples = examples_for(name, limit=_MOST_EXAMPLES, near_misses=False) if examples is None else examples
    examiner, search = Examiner(passes), Search(random.Random(seed), passes, examples, ANYTHING)
    board.reached.clear()
    given_up = {guard for guard, count in findings.searches.items() if count >= _MOST_SEARCHES}
    for count, (case, outcome) in enumerate(explore(examiner, search, examples, cases)):
        declined, board.declined = board.declined, set()
        if outcome.fault:
            if _is_at_extremes(examiner, case, outcome):
                findings.at_extremes.add(name)
            elif name not in findings.faults:
                findings.faults[name] = str(failure(name, examiner, case, outcome))
            continue
        for guard in sorted(declined - findings.noticed.keys()):
            findings.declined[guard] += 1
            if guard not in excused or findings.declined[guard] <= _TRIES_OF_EXCUSED:
                mutant = board.examine_without(guard, examiner, case)
                findings.rewritten[guard] += mutant.fired and (mutant.hits != outcome.hits or not outcome.fired)
                if mutant.fault:
                    findings.noticed[guard] = f"{name} {mutant.fault}"
        sought = board.reached - excused - findings.noticed.keys()
        if count >= len(examples) + _LEAST_CASES and sought <= given_up:
            break
    else:
        findings.searches.update(board.reached)
    for guard in board.reached:
        findings.reached_by.setdefault(guard, []).append(name)
    findings.rules.append(name)


def _is_at_extremes(examiner, case, outcome):
    if outcome.precision is Precision.EXACT or outcome.fault != "changes the results":
        return False
    ordinary = Scope.of(without=["extreme", "nonfinite"]).with_admitted_feeds(case)
    return ordinary is None or not examiner.examine(ordinary).fault


def read_survivors():
    """The kind of each guard whose removal is known to go unnoticed."""
    return {guard: kind for kind, guards in tomllib.loads(SURVIVORS.read_text("utf-8")).items() for guard in guards}


def report(findings, guards, kinds):
    """Of a part of the rules, only the guards that they came to count."""
    counted = set(findings.reached_by)
    if set(findings.rules) >= set(CHECKED):
        modules = {_module_of(guard) for guard in counted}
        counted = {guard for guard in guards if _module_of(guard) in modules}
    noticed = counted & findings.noticed.keys()
    survivors = {guard: kinds.get(guard, "unread") for guard in sorted(counted - noticed)}
    lines = list(findings.faults.values())
    for guard, kind in survivors.items():
        if kind in (HOLES, "unread"):
            counts = f"declined {findings.declined[guard]} cases, {findings.rewritten[guard]} rewritten without it"
            lines.append(f"{kind:6}  {guard}  ({counts})")
    lines += [f"gone    {guard}" for guard in sorted(kinds.keys() - guards)]
    lines += [f"extreme {name}" for name in sorted(findings.at_extremes)]
    counts = Counter(survivors.values())
    bearing = len(noticed) + counts[HOLES] + counts["unread"]
    lines += [
        f"{len(counted)} guards in {len(findings.rules)} of {len(CHECKED)} rules and passes",
        f"{len(noticed):5}  noticed",
        *(f"{count:5}  {kind}" for kind, count in counts.most_common()),
        f"Noticed {len(noticed)} of {bearing} that bear on correctness, or may: {len(noticed) / max(bearing, 1):.1%}",
    ]
    return "\n".join(lines)


def _module_of(guard):
    return guard.partition(":")[0].rpartition(".")[0]


def mutate_rules(seed, names):
    board, findings = Switchboard(), Findings()
    excused = {guard for guard, kind in read_survivors().items() if kind != HOLES}
    warnings.simplefilter("ignore")
    for name in names:
        start = time.process_time()
        with board.installed(), fewer_collections():
            mutate_rule(name, board, findings, excused, seed=seed)
        print(f"{name}: {time.process_time() - start:.1f} s", file=sys.stderr, flush=True)
    return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", metavar="RULE", help="by default, all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.rules) - set(CHECKED):
        parser.error(f"no such rule: {', '.join(sorted(unknown))}")
    packages = {}  # the rules of one share many guards, which need to be noticed only once
    for name in options.rules or CHECKED:
        packages.setdefault(getattr(passes_for(name)[0], "origin", "").rpartition(".")[0], []).append(name)
    findings = Findings()
    with ProcessPoolExecutor() as pool:
        for found in pool.map(functools.partial(mutate_rules, options.seed), packages.values()):
            findings.update(found)
    print(report(findings, Switchboard().guards, read_survivors()))
    return int(bool(findings.faults))


if __name__ == "__main__":
    sys.exit(main())
