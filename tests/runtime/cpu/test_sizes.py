"""Symbolic integers against Python's own: wherever the guards pass, the table gives what plain arithmetic gives."""

import operator

import numpy as np
import pytest

from graphopt.runtime.cpu import sizes
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.program import Program
from graphopt.runtime.cpu.sizes import SizeTable, is_fixed

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 2
ARITHMETIC += [sizes.least, sizes.most, sizes.less, sizes.equal, lambda a, b: sizes.select(a, b, a + 1)]
ARITHMETIC += [lambda a, b: a * b // b, lambda a, b: (4 * a + 3) // 2, lambda a, b: abs(-a), lambda a, b: a * b % a]
QUESTIONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, lambda a, b: bool(a)]


def calculate(steps, values):
    results = [*values, 0, 1, 2, -3]
    for function, a, b in steps:
        results.append(function(results[a], results[b]))
    return [+result if isinstance(result, bool) else result for result in results]


def linked(table, symbols, results):
    return Program(Engine(1), [], [], [results], symbols, table.entries)


@pytest.mark.parametrize("seed", range(20))
def test_a_table_agrees_with_plain_arithmetic_wherever_its_guards_pass(seed):
    rng, passed, failed = np.random.default_rng(seed), 0, 0
    for _ in range(30):
        functions = [*rng.choice(ARITHMETIC, 10), *rng.choice(QUESTIONS, 2)]
        steps = [(f, *rng.integers(7 + index, size=2)) for index, f in enumerate(rng.permutation(functions))]
        table, first = SizeTable(), rng.integers(-4, 7, 3).tolist()
        symbols = list(map(table.symbol, first))
        try:
            program = linked(table, symbols, calculate(steps, symbols))
        except ZeroDivisionError:
            continue
        binding = program.new_binding()
        assert program.bind(binding, first)
        for values in [first, *rng.integers(-4, 7, (60, 3)).tolist()]:
            if program.bind(binding, values):
                passed += values != first
                assert list(binding.rows[0]) == calculate(steps, values)
            else:
                failed += 1
    assert passed and failed


def test_equal_sizes_are_one_object():
    table = SizeTable()
    a, b = table.symbol(5, 2), table.symbol(7, 2)
    assert (a + b) * 12 * a // (a + b) is a * 12 and (a * 8 + 7) // 8 is a
    assert is_fixed(a * b * 64 // (b * a), (a + 3) - a, a * 6 % 3)
    assert a > 1 and a != 0 and a + 1 > a and not any(entry.is_guarded for entry in table.entries)


def test_an_overflow_fails_the_guards():
    table = SizeTable()
    a = table.symbol(5)
    program = linked(table, [a], [a * a * a])
    binding = program.new_binding()
    assert program.bind(binding, [-(2**21)]) and not program.bind(binding, [2**21])
    assert binding.rows[0] == (-(2**63),)


def test_floats_are_rounded_as_numpy_does():
    table, bits = SizeTable(), int(np.float32(0.7).view(np.int32))
    a = table.symbol(5, 0)
    program = linked(table, [a], [sizes.scaled(a, bits), sizes.float_bits(a)])
    for value in 0, 10, 333, 2**24 + 1, 2**40 + 12345:
        assert program.bind(binding := program.new_binding(), [value])
        assert binding.rows[0] == (int(np.float32(value) * np.float32(0.7)), np.float32(value).view(np.int32))
