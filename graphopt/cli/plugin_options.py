"""The flags that bring in plugins, place passes and set their options."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphopt.ir.registry import Registry
    from graphopt.optimizer import Options


def add_plugin_arguments(group: argparse._ArgumentGroup) -> None:
    what = "use the passes and operators of a .py file or an installed plugin (repeatable)"
    group.add_argument("--plugin", action="append", default=[], metavar="FILE|NAME", help=what)
    for side in ("before", "after"):
        where = f"run a plugin's pass {side} a named one"
        group.add_argument(f"--{side}", type=_placement, action="append", default=[], metavar="PASS=OTHER", help=where)
    setting = "set an option of a pass (repeatable)"
    group.add_argument("--set", type=_setting, action="append", default=[], metavar="PASS.OPTION=VALUE", help=setting)


def add_operator_plugins(parser: argparse.ArgumentParser) -> None:
    """For a command that loads a model but runs no pass on request."""
    what = "use the operators and kernels of a .py file or an installed plugin (repeatable)"
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE|NAME", help=what)


def plugin_registry(arguments: argparse.Namespace) -> Registry | None:
    if not arguments.plugin:
        return None
    from graphopt.ir.registry import default_registry
    from graphopt.manager.plugins import load_plugin

    return default_registry().with_domains(domain for name in arguments.plugin for domain in load_plugin(name).domains)


def plugin_options(arguments: argparse.Namespace) -> Options:
    pass_options: dict[str, dict[str, str]] = {}
    for name, option, text in arguments.set:
        pass_options.setdefault(name, {})[option] = text
    placements: Options = {"before": dict(arguments.before), "after": dict(arguments.after)}
    return {"plugins": arguments.plugin, "pass_options": pass_options, **placements}


def _placement(text: str) -> tuple[str, str]:
    name, _, anchor = text.partition("=")
    if not name or not anchor:
        raise argparse.ArgumentTypeError(f"expected two names, as in my_pass=simplify, not {text!r}")
    return name, anchor


def _setting(text: str) -> tuple[str, str, str]:
    target, equals, value = text.partition("=")
    name, _, option = target.rpartition(".")
    if not (name and option and equals):
        raise argparse.ArgumentTypeError(f"expected a pass, an option and a value, as in my_pass.limit=3, not {text!r}")
    return name, option, value
