"""What users may rely on: the list in docs/python-api.md, and the flags. It may grow, but nothing ever leaves it."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from graphopt.cli.main import build_parser
from graphopt.manager.catalog import builtin_passes
from graphopt.optimizer import Options

PINNED = Path(__file__).with_name("public_surface.txt")
DOCS = Path(__file__).parents[1] / "docs"
CODE = re.compile(r"`([^`]+)`")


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
    if not inspect.isroutine(item):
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
    "module", ["graphopt", "graphopt.manager", "graphopt.ops", "graphopt.rewrite", "graphopt.testing"]
)
def test_what_a_package_for_users_exports_is_listed(module):
    listed = {name.removesuffix("(...)") for home, name, _ in listed_names() if home in (module, "graphopt")}
    assert set(importlib.import_module(module).__all__) <= listed


def test_every_flag_and_option_can_be_looked_up():
    page = (DOCS / "command-line.md").read_text("utf-8")
    introduction = page.partition("\n## ")[0]
    commands = {name: introduction + text for name, text in sections(page, "##").items()}
    assert [(command, flag) for command, flag in flags() if not re.search(f"`{flag}[` ]", commands[command])] == []
    options = sections((DOCS / "optimizing.md").read_text("utf-8"), "##")["Options"]
    assert [name for name in Options.__annotations__ if f"`{name}=" not in options] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
