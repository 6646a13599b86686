"""Resolves the providers that a caller asks for into those that a session gets."""

from __future__ import annotations

import inspect
import pkgutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphopt.errors import GraphoptError, GraphoptWarning, UsageError, printable, unknown_name
from graphopt.runtime.devices.transfer import DeviceError
from graphopt.runtime.provider import CPUProvider, Provider

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "graphopt.providers"

Options: TypeAlias = Mapping[str, Any]
Request: TypeAlias = str | tuple[str, Options] | Provider

_SUFFIX = "executionprovider"
_BUILT_IN = {
    "cuda": "graphopt.runtime.cuda.provider:CUDAProvider",
    "openvino": "graphopt.providers.openvino:OpenVINOProvider",
}


def resolve_providers(
    requests: Sequence[Request] | None,
    options: Sequence[Options] | None = None,
    *,
    host: Callable[[], Provider] = CPUProvider,
    strict: bool = False,
    must_run: bool = True,
) -> list[Provider]:
    """The providers in the caller's order, followed by the CPU's, which `host` makes, unless that was named.

    One that is unknown or cannot run here is left out with a warning, or is an error if `strict`. Placement alone needs
    no hardware: without `must_run`, none is looked for.
    """
    providers: dict[str, Provider] = {}
    for request, given in _paired(requests, options):
        try:
            provider = request if isinstance(request, Provider) else _make(request, given, host)
            if provider.target is None and type(provider).refusal is Provider.refusal:
                raise UsageError(f"{type(provider).__name__} needs a `target`, or a `refusal` of its own")
            if must_run and (problem := provider.why_unavailable()):
                raise DeviceError(f"{provider.name} is not available: {printable(problem)}")
        except DeviceError as error:
            if strict:
                raise
            _warn(f"{error}; continuing without it")
        else:
            if providers.setdefault(provider.name, provider) is not provider:
                _warn(f"{provider.name} is listed twice; the first entry counts")
    if CPUProvider.name not in providers:
        providers[CPUProvider.name] = host()
    return list(providers.values())


def without_unused_options(requests: Sequence[Request] | None, options: Sequence[Options] | None) -> list[Request]:
    """The requests as one list, without the options of the providers that cannot run here, which may be anything."""
    pairs = _paired(requests, options)
    return [
        (name, given) if isinstance(name, str) and given and not _is_absent(name) else name for name, given in pairs
    ]


def _is_absent(name: str) -> bool:
    try:
        return _make(name, {}).why_unavailable() is not None
    except GraphoptError:  # it may need its options
        return False


def available_providers() -> list[str]:
    """The names of the providers that can run on this machine, with the CPU's last."""
    names = []
    for name in (*_BUILT_IN, *_entry_points()):
        try:
            provider = _make(name, {})
        except GraphoptError:
            continue
        if provider.why_unavailable() is None:
            names.append(provider.name)
    return list(dict.fromkeys([*names, CPUProvider.name]))


def _paired(requests: Any, options: Sequence[Options] | None) -> list[tuple[str | Provider, Options]]:
    requests = [requests] if isinstance(requests, str | Provider) else list(requests or ())
    if options and (isinstance(options, Mapping) or len(options) != len(requests)):
        raise UsageError("provider_options must be a list with one dict for each provider")
    pairs: list[tuple[str | Provider, Options]] = []
    for request, listed in zip(requests, options or [{}] * len(requests), strict=True):
        name, own = request if isinstance(request, tuple | list) and len(request) == 2 else (request, {})
        if not isinstance(name, str | Provider) or not all(isinstance(one, Mapping | None) for one in (listed, own)):
            raise UsageError(f"a provider is a name, or a pair of a name and a dict of options, not {request!r}")
        pairs.append((name, {**(listed or {}), **(own or {})}))
    return pairs


def _short(name: str) -> str:
    return name.strip().lower().removesuffix(_SUFFIX)


def _make(name: str, options: Options, host: Callable[[], Provider] = CPUProvider) -> Provider:
    short = _short(name)
    if short == "cpu":
        return host()  # onnxruntime's options for it only tune an arena
    if short in _BUILT_IN:
        built_in: Callable[..., Provider] = pkgutil.resolve_name(_BUILT_IN[short])
        return built_in(**{str(key): content for key, content in options.items()})
    installed = _entry_points()
    if short not in installed:
        raise DeviceError(str(unknown_name("provider", name, ["cpu", *_BUILT_IN, *installed])))
    try:
        factory: Callable[..., object] = installed[short].load()
        provider = factory(**options)
    except UsageError:
        raise
    except Exception as error:  # someone else's code
        raise DeviceError(f"the provider {name!r} failed to load: {printable(repr(error))}") from error
    if not isinstance(provider, Provider):
        raise DeviceError(f"the entry point of the provider {name!r} gave a {type(provider).__name__}")
    return provider


def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return dict(sorted({_short(entry.name): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}.items()))


def _warn(message: str) -> None:
    """Attribute the warning to the first caller outside graphopt."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("graphopt."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GraphoptWarning, stacklevel=level)
