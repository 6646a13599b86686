"""What users may rely on: the list in docs/python-api.md, and the flags. It may grow, but nothing ever leaves it."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

from graphopt.cli.main import build_parser
from graphopt.manager.catalog import builtin_passes
from graphopt.optimizer import Options

PINNED = Path(__file__).with_name("public_surface.txt")
ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
CODE = re.compile(r"`([^`]+)`")
PROVIDERS_OWN = re.compile(r"lowering/(cpu/|cuda/|compact\.py)")


def sections(text, marker):
    """The text under each heading of one level, by the heading."""
    return dict(part.split("\n", 1) for part in text.split(f"\n{marker} ")[1:])


def listing():
    return sections(sections((DOCS / "python-api.md").read_text("utf-8"), "##")["What is public"], "###")


def listed_names():
    """Each row of the tables gives its module, its names, and their members. `Name(...)` may be constructed."""
    for text in listing().values():
        module = None
        for row in re.findall(r"^\|(.*)\|(.*)\|(.*)\|$", text, re.MULTILINE):
            modules, names, members = map(CODE.findall, row)
            module = modules[0] if modules else module
            yield from ((module, name, members) for name in names)


def arguments(item):
    if not (inspect.isroutine(item) and callable(item)):
        return ""
    parameters = inspect.signature(item).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty, default=parameter.empty) for parameter in parameters]
    return str(inspect.Signature([parameter for parameter in bare if parameter.name != "self"]))


def member(owner, name):
    """A method or a property; None for an attribute that only instances have."""
    classes = inspect.getmro(owner) if inspect.isclass(owner) else ()
    initializers = [each.__init__ for each in classes if inspect.isfunction(each.__init__)]
    declared = any(name in inspect.get_annotations(each) for each in classes)
    if declared or any(name in function.__code__.co_names for function in initializers):
        return getattr(owner, name, None)
    return getattr(owner, name)


def flags():
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        yield from ((command, flag) for flag in sorted(parser._option_string_actions.keys() - {"-h", "--help"}))


def pass_names():
    return CODE.findall("".join(re.findall(r"^\|.*", listing()["Names of passes"], re.MULTILINE)))


def surface():
    for module, written, members in listed_names():
        name = written.removesuffix("(...)")
        item = getattr(importlib.import_module(module), name)
        yield f"{module}.{name}{arguments(item if name == written else item.__init__)}"
        yield from (f"{module}.{name}.{each}{arguments(member(item, each))}" for each in members)
    yield from (f"optimize option {name}" for name in sorted(Options.__annotations__))
    yield from (f"graphopt {command} {flag}" for command, flag in flags())
    yield from (f"pass {builtin_passes()[name].name}" for name in pass_names())


def test_the_public_surface_changes_only_on_purpose():
    assert list(surface()) == PINNED.read_text().splitlines(), "if it only grew: python -m tests.test_public_surface"


@pytest.mark.parametrize(
    "module",
    ["graphopt", "graphopt.manager", "graphopt.ops", "graphopt.rewrite", "graphopt.runtime", "graphopt.testing"],
)
def test_what_a_package_for_users_exports_is_listed(module):
    listed = {name.removesuffix("(...)") for home, name, _ in listed_names() if home in (module, "graphopt")}
    assert set(importlib.import_module(module).__all__) <= listed


def imported_names(path):
    """What a file takes from graphopt, as pairs of module and name. `dims.product` counts as an import of it."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.name, "*") for alias in node.names if alias.name.startswith("graphopt"))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("graphopt"):
            for alias in node.names:
                if inspect.ismodule(item := getattr(importlib.import_module(node.module), alias.name)):
                    uses = (use for use in nodes if isinstance(use, ast.Attribute) and isinstance(use.value, ast.Name))
                    yield from (
                        (item.__name__, use.attr) for use in uses if use.value.id == (alias.asname or alias.name)
                    )
                else:
                    yield node.module, alias.name


def resolved(module, name):
    return getattr(importlib.import_module(module), name, None)


@pytest.mark.parametrize(
    "package", ["graphopt.passes", "graphopt.ops.legacy", "graphopt.ops.microsoft", "graphopt.providers"]
)
def test_built_in_passes_and_domains_import_only_public_names(package):
    listed = {(module, name.removesuffix("(...)")) for module, name, _ in listed_names()}
    objects = {(name, id(resolved(module, name))) for module, name in listed}

    def is_public(module, name):
        exported = name in getattr(importlib.import_module(module), "__all__", [name])
        return (module, name) in listed or (exported and (name, id(resolved(module, name))) in objects)

    folder = Path(importlib.import_module(package).__file__).parent
    paths = [path for path in folder.rglob("*.py") if not PROVIDERS_OWN.match(path.relative_to(folder).as_posix())]
    foreign = {(path.name, *pair) for path in paths for pair in imported_names(path) if not pair[0].startswith(package)}
    assert foreign and sorted(found for found in foreign if not is_public(*found[1:])) == []


def test_every_flag_and_option_can_be_looked_up():
    page = (DOCS / "command-line.md").read_text("utf-8")
    introduction = page.partition("\n## ")[0]
    commands = {name: introduction + text for name, text in sections(page, "##").items()}
    assert [(command, flag) for command, flag in flags() if not re.search(f"`{flag}[` ]", commands[command])] == []
    options = sections((DOCS / "optimizing.md").read_text("utf-8"), "##")["Options"]
    assert [name for name in Options.__annotations__ if f"`{name}=" not in options] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
