"""What users may rely on. A name, argument or flag may be added to the list, but never leaves it."""

import enum
import importlib
import inspect
from pathlib import Path

from graphopt.cli.main import build_parser
from graphopt.manager.catalog import builtin_passes
from graphopt.optimizer import Options

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ("", ".ir", ".ir.dims", ".manager", ".rewrite", ".testing")
FUNCTIONS = (".compat.onnxsim:simplify", ".compat.onnxslim:slim", ".compat.onnxruntime:install")
HANDED_OUT = {"CheckSummary", "Context", "Explanation", "Expr", "Match", "Ops", "OrtValue", "OutputComparison"}
HANDED_OUT |= {"PassRecord", "PatternRule", "Report", "Rewrite", "Rewriter", "Symbol", "Verification"}
"""Users are given these, and do not construct them."""
INTERNAL = {"Graph.observed_by", "Node.position", "PatternRule.patches", "Symbol.within", "Tensor.fingerprint"}
INTERNAL |= {"Context.permits", "Context.version", "Rewriter.check", "Rewriter.commit", "Rewriter.run"}
INTERNAL |= {f"{name}.__init__" for name in HANDED_OUT}


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty, default=parameter.empty) for parameter in parameters]
    return str(inspect.Signature([parameter for parameter in bare if parameter.name != "self"]))


def described(name, item, seen):
    yield name + (arguments(item) if inspect.isfunction(item) else "")
    if inspect.isclass(item) and item not in seen and not issubclass(item, enum.Enum | BaseException):
        seen.add(item)
        for member, content in sorted(vars(item).items()):
            if f"{item.__name__}.{member}" in INTERNAL:
                continue
            if inspect.isfunction(content) and (member == "__init__" or not member.startswith("_")):
                yield f"{name}.{member}{arguments(content)}"
            elif isinstance(content, property) and not member.startswith("_"):
                yield f"{name}.{member}"


def surface():
    seen = set()
    for suffix in MODULES:
        module = importlib.import_module(f"graphopt{suffix}")
        for name in sorted(module.__all__):
            yield from described(f"{module.__name__}.{name}", getattr(module, name), seen)
    for suffix, name in (path.split(":") for path in FUNCTIONS):
        module = importlib.import_module(f"graphopt{suffix}")
        yield from described(f"{module.__name__}.{name}", getattr(module, name), seen)
    yield from (f"optimize option {name}" for name in sorted(Options.__annotations__))
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        yield from (f"graphopt {command} {flag}" for flag in sorted(parser._option_string_actions))
    yield from (f"pass {name}" for name in sorted(builtin_passes()))


def test_the_public_surface_changes_only_on_purpose():
    assert list(surface()) == PINNED.read_text().splitlines(), "if it only grew: python -m tests.test_public_surface"


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
