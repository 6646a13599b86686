"""A device for tests: host memory, behind arrays that are at least as strict as CuPy's.

Its arrays never mix with NumPy's and never convert silently. Reading an element from Python is refused too: CuPy allows
that, but it stalls the stream. Where CuPy is installed, only the functions, methods and arguments that it has are
offered.
"""

import functools
import inspect
import re
import threading
import types
import warnings

import numpy as np

from graphopt.runtime.devices.array_provider import ArrayProvider
from graphopt.runtime.devices.device import Device
from graphopt.runtime.devices.transfer import DataTransfer

_UFUNC_KEYWORDS = {"out", "dtype", "casting"}
_UPLOADING = {"array", "asarray"}
_READING = {"__array__", "__bool__", "__float__", "__index__", "__int__", "item", "tolist", "get"}
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"


class Misuse(BaseException):
    """Not an Exception, so that no kernel or executor can take it for bad input."""


@functools.cache
def installed_cupy():
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import cupy
    except ImportError:
        return None
    return cupy


@functools.cache
def _counterpart(path):
    """CuPy's object at a dotted path; None without CuPy."""
    if installed_cupy() is None:
        return None
    try:
        return functools.reduce(getattr, path.split("."), installed_cupy())
    except AttributeError:
        raise AttributeError(f"CuPy has no {path}") from None


@functools.cache
def _check_arguments(path, count, keywords):
    function = _counterpart(path)
    if function is None:
        return
    if isinstance(function, installed_cupy().ufunc):
        unknown = set(keywords) - _UFUNC_KEYWORDS
    else:
        try:
            inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
            return
        except TypeError as problem:
            raise Misuse(f"cupy.{path}: {problem}") from None
        except ValueError:  # compiled functions give their signature only in their docstring
            header = (function.__doc__ or "").partition("\n")[0]
            unknown = set() if "**" in header else set(keywords) - set(re.findall(r"\w+", header))
    if unknown:
        raise Misuse(f"cupy.{path} does not take {sorted(unknown)}")


def _unwrapped(item, where):
    if isinstance(item, StrictArray):
        return item.host
    if isinstance(item, np.ndarray) and where not in _UPLOADING:
        raise Misuse(f"{where} got a host array")
    if type(item) in (list, tuple):
        return type(item)(_unwrapped(part, where) for part in item)
    return item


def _wrapped(item):
    if isinstance(item, np.ndarray | np.generic):
        return StrictArray(np.asarray(item))
    if isinstance(item, list | tuple) and any(isinstance(part, np.ndarray | np.generic) for part in item):
        return tuple(map(_wrapped, item))
    return _Namespace(item, "random.Generator") if isinstance(item, np.random.Generator) else item


def _call(function, path, arguments, keywords, *, is_method=False):
    _check_arguments(path, len(arguments) + is_method, tuple(keywords))
    if path in _UPLOADING and isinstance(arguments[0], np.ndarray):
        arguments = arguments[0].copy(), *arguments[1:]
    given = {name: _unwrapped(item, path) for name, item in keywords.items()}
    return _wrapped(function(*_unwrapped(arguments, path), **given))


class StrictArray:
    __slots__ = ("host",)
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        is_plain = host.dtype.kind in "biufc" and host.dtype.type.__module__ == "numpy" and host.dtype.isnative
        if not is_plain and host.dtype.name != "bfloat16":
            raise Misuse(f"the device has no type {host.dtype}")
        self.host = host

    def __getattr__(self, name):
        if name in _READING:
            raise Misuse(f"{name} would read a device array from the host")
        if name.startswith("_"):
            raise AttributeError(name)
        _counterpart(f"ndarray.{name}")
        found = getattr(self.host, name)
        if callable(found):
            return lambda *arguments, **keywords: _call(found, f"ndarray.{name}", arguments, keywords, is_method=True)
        return _wrapped(found)

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.host.ctypes.data)

    def __array_function__(self, function, classes, arguments, keywords):
        return getattr(NAMESPACE, function.__name__)(*arguments, **keywords)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return map(_wrapped, self.host)

    def __repr__(self):
        return f"Strict({self.host!r})"


def _operator(name):
    def method(self, *others):
        return _wrapped(getattr(self.host, name)(*_unwrapped(others, name)))

    return method


def _refusal(name):
    return lambda self, *arguments, **keywords: self.__getattr__(name)


for _name in [side + op for op in _OPERATORS.split() for side in ("", "r", "i")]:
    setattr(StrictArray, f"__{_name}__", _operator(f"__{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem", "setitem"):
    setattr(StrictArray, f"__{_name}__", _operator(f"__{_name}__"))
for _name in _READING:
    setattr(StrictArray, _name, _refusal(_name))


class _Namespace:
    def __init__(self, source, path=""):
        self._source, self._path = source, path

    def __getattr__(self, name):
        path = f"{self._path}.{name}".lstrip(".")
        _counterpart(path)
        found = getattr(self._source, name)
        if isinstance(found, types.ModuleType):
            found = _Namespace(found, path)
        elif callable(found) and not isinstance(found, type):
            is_method = isinstance(self._source, np.random.Generator)
            found = functools.partial(
                lambda function, *arguments, **keywords: _call(
                    function, path, arguments, keywords, is_method=is_method
                ),
                found,
            )
        setattr(self, name, found)
        return found


def _power(x, y):
    """C's pow, without the square root that NumPy takes for a scalar exponent."""
    return np.power(x, y if np.isscalar(y) else np.broadcast_arrays(x, y)[1].copy())


NAMESPACE = _Namespace(np)
NAMESPACE.power = lambda *operands: _call(_power, "power", operands, {})
_POISON = 0xFF


class StrictTransfer(DataTransfer):
    """A download holds garbage until `synchronize`, as a real one may."""

    def __init__(self, device, after_waiting=lambda: None):
        self.device = device
        self._after_waiting = after_waiting
        self._threads = threading.local()

    @property
    def _arriving(self):
        return vars(self._threads).setdefault("arriving", [])

    def can_copy(self, source, target):
        return self.device in (source, target) and all(end.is_host or end == self.device for end in (source, target))

    def locate(self, array):
        return self.device if isinstance(array, StrictArray) else None

    def allocate(self, shape, dtype, device):
        array = np.full((*shape, dtype.itemsize), _POISON, np.uint8).view(dtype).reshape(shape).copy()
        return array if device.is_host else StrictArray(array)

    def copy(self, pairs, source, target):
        for array, into in pairs:
            if (isinstance(array, np.ndarray), isinstance(into, np.ndarray)) != (source.is_host, target.is_host):
                raise Misuse(f"a copy from {source} to {target} got arrays from elsewhere")
            content = array if source.is_host else array.host
            if target.is_host:
                self._arriving.append((into, content.copy()))
            else:
                into.host[...] = content

    def synchronize(self):
        arriving = vars(self._threads).pop("arriving", [])
        self._after_waiting()
        for into, content in arriving:
            into[...] = content


def checked(step, node, provider):
    """A step that fails unless each operand and result is on the side that the provider has declared."""
    host_inputs, host_outputs = provider.host_slots(node)

    def require_sides(values, on_host):
        for slot, value in enumerate(values):
            for array in value if isinstance(value, list) else [value]:
                if array is not None and not isinstance(array, np.ndarray if slot in on_host else StrictArray):
                    raise Misuse(f"{node} has a {type(array).__name__} in slot {slot}")

    def run(*inputs):
        require_sides(inputs, host_inputs)
        results = step(*inputs)
        require_sides(results if isinstance(results, tuple) else (results,), host_outputs)
        return results

    return run


def place(array):
    placed = array.copy()
    placed.flags.writeable = False
    return StrictArray(placed)


class StrictProvider(ArrayProvider):
    """Takes the nodes that the CUDA provider would, except for the operators that it `lacks`."""

    name = "StrictTestProvider"
    device = Device("strict")

    def __init__(self, lacks=()):
        self.lacks = frozenset(lacks)

    def refusal(self, node):
        return f"lacks {node.op}" if node.op in self.lacks else super().refusal(node)

    def namespace(self, node):
        return NAMESPACE

    def bind(self, node):
        return checked(super().bind(node), node, self)

    def place_constant(self, array):
        return place(array)

    def transfer(self):
        return StrictTransfer(self.device)
