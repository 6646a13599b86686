"""Loop fusion: decides which parts of an expression are stored, and computes each in one loop or epilogue."""

from __future__ import annotations

from collections.abc import Mapping

from graphopt.runtime.cpu.ops.epilogue import as_epilogue
from graphopt.runtime.cpu.ops.formula import Formula, Line, Reduction, Source, Term
from graphopt.runtime.cpu.ops.maps import map_over
from graphopt.runtime.cpu.ops.operations import plain
from graphopt.runtime.cpu.ops.reduction_loops import fold
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, View


def compute(tape: Tape, source: Source) -> View:
    if isinstance(source, View):
        return source
    if not source.size:
        return tape.empty(source.shape, source.dtype)
    return _store(tape, source, _store_parts(tape, source))


def as_formula(tape: Tape, source: Source) -> tuple[Formula, list[View]]:
    """An element-wise expression that is not empty, for a caller's own loop. What has to be stored first, is."""
    return _flatten(source, {} if isinstance(source, View) else _store_parts(tape, source))


def _store_parts(tape: Tape, root: Term) -> dict[Term, View]:
    """Store the reductions, what is broadcast (at its own size), and what several loops would each compute."""
    terms: dict[Term, None] = {}
    _sort(root, terms)
    loops: dict[Term | Buffer, set[Term]] = {root: {root}}
    broadcast: set[Term] = set()
    parts = []
    for term in reversed(terms):
        readers, reduces = loops[term], isinstance(term.operation, Reduction)
        if term is not root and (reduces or term in broadcast or (len(readers) > 1 and not _only_centres(term))):
            parts.append(term)
            readers = {term}
        for argument in filter(None, term.arguments):
            loops.setdefault(argument if isinstance(argument, Term) else argument.buffer, set()).update(readers)
            if isinstance(argument, Term) and argument.size < term.size:
                broadcast.add(argument)
    # An epilogue overwrites its product, which only the last reader may do.
    for item, readers in loops.items():
        if isinstance(item, Buffer) and len(readers) > 1:
            item.shared = True
    stored: dict[Term, View] = {}
    for term in reversed(parts):
        stored[term] = view = _store(tape, term, stored)
        view.buffer.shared |= len(loops[term]) > 1
    return stored


def _sort(term: Term, terms: dict[Term, None]) -> None:
    for argument in term.arguments:
        if isinstance(argument, Term) and argument not in terms:
            _sort(argument, terms)
    terms[term] = None


def _only_centres(term: Term) -> bool:
    """Subtracting a mean again costs less than storing the difference."""
    return term.operation == plain("Sub") and (mean := term.arguments[1]) is not None and mean.size < term.size


def _store(tape: Tape, term: Term, stored: Mapping[Term, View]) -> View:
    if isinstance(term.operation, Reduction):
        (source,) = filter(None, term.arguments)
        return fold(tape, term.operation, *_flatten(source, stored), source.shape)
    formula, operands = _flatten(term, stored)
    if (result := as_epilogue(tape, formula, operands, term.shape, term.dtype)) is None:
        return map_over(tape, formula, operands, term.shape, term.dtype)
    return result


def _flatten(source: Source, stored: Mapping[Term, View]) -> tuple[Formula, list[View]]:
    operands: dict[View, int] = {}
    numbers: dict[Term, int] = {}
    lines: list[Line] = []

    def visit(part: Source) -> Term | int:
        if isinstance(part, View) or part in stored:
            return operands.setdefault(part if isinstance(part, View) else stored[part], len(operands))
        if part not in numbers:
            assert not isinstance(part.operation, Reduction)
            found = [None if argument is None else visit(argument) for argument in part.arguments]
            numbers[part] = here = len(lines)
            lines.append((part.operation, tuple([numbers[x] - here if isinstance(x, Term) else x for x in found])))
        return part

    visit(source)
    return Formula(tuple(lines)), list(operands)
