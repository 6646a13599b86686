import threading

import numpy as np
import pytest

from graphopt.runtime.devices.device import CPU, PINNED, Device
from graphopt.runtime.devices.transfer import Copy, DataTransferManager, DeviceError, HostTransfer
from tests.runtime.devices.strict import NAMESPACE, Misuse, StrictTransfer, installed_cupy

DEVICE = Device("strict")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Recording(StrictTransfer):
    def __init__(self):
        super().__init__(DEVICE)
        self.batches = []

    def copy(self, pairs, source, target):
        self.batches.append((len(pairs), source, target))
        super().copy(pairs, source, target)


def test_devices_are_values():
    assert len({Device("cuda"), Device("cuda", id=0), Device("cuda", id=1), CPU, Device(), PINNED}) == 4
    assert list(map(str, [CPU, PINNED, Device("cuda", id=1)])) == ["cpu", "cpu (pinned)", "cuda:1"]


def test_copies_go_to_the_first_transfer_in_one_batch_for_each_pair():
    first, second = Recording(), Recording()
    manager = DataTransferManager([first, second, HostTransfer()])
    there = manager.copy(X, CPU, DEVICE)
    results = manager.copy_all(
        [Copy(X, CPU, DEVICE), Copy(there, DEVICE, CPU), Copy([X, X], CPU, DEVICE), Copy(None, CPU, DEVICE)]
    )
    manager.synchronize()
    assert (first.batches[1:], second.batches) == ([(3, CPU, DEVICE), (1, DEVICE, CPU)], [])
    np.testing.assert_array_equal(results[1], X)
    assert (len(results[2]), results[3]) == (2, None)
    stats = manager.stats
    assert (stats.uploads, stats.uploaded_bytes, stats.downloads, stats.bytes) == (4, 96, 1, 120)


def test_each_thread_counts_for_itself():
    manager = DataTransferManager([HostTransfer()])
    thread = threading.Thread(target=manager.copy, args=(X, CPU, PINNED))
    thread.start()
    thread.join()
    assert manager.stats.copies == 0


@pytest.mark.parametrize(
    ("copy", "message"),
    [
        (Copy(X, CPU, CPU, X.T.copy()), r"float32\[2, 3\] into float32\[3, 2\]"),
        (Copy(X, CPU, CPU, X.astype(np.int32)), "into int32"),
        (Copy(X, CPU, Device("cuda", id=1)), "from cpu to cuda:1"),
        (Copy(X, DEVICE, Device("strict", id=1)), "from strict:0 to strict:1"),
        (Copy(np.array(["a"], object), CPU, DEVICE), "strings stay on the host"),
        (Copy({1: 2.0}, CPU, DEVICE), "a dict cannot be copied"),
    ],
)
def test_a_bad_copy_is_refused_before_anything_is_written(copy, message):
    manager, untouched = DataTransferManager([Recording(), HostTransfer()]), np.zeros_like(X)
    with pytest.raises(DeviceError, match=message):
        manager.copy_all([Copy(X, CPU, CPU, untouched), copy])
    assert not untouched.any()


def test_nothing_is_no_transfer():
    with pytest.raises(DeviceError, match="got NoneType"):
        DataTransferManager([None])


@pytest.mark.parametrize(
    "misuse",
    [lambda x: x + X, lambda x: X * x, np.asarray, lambda x: bool(x.sum()), lambda x: x.tolist(), lambda x: x[X > 1]],
)
def test_the_test_device_refuses_to_mix_with_the_host(misuse):
    with pytest.raises(Misuse):
        misuse(NAMESPACE.asarray(X))


@pytest.mark.skipif(installed_cupy() is None, reason="needs CuPy")
def test_the_test_device_offers_only_what_cupy_has():
    x = NAMESPACE.asarray(X)
    assert not hasattr(NAMESPACE, "datetime_as_string")
    for misuse in (
        lambda: NAMESPACE.add(x, x, order="C"),
        lambda: NAMESPACE.sum(x, initial=1),
        lambda: x.max(initial=1),
    ):
        with pytest.raises(Misuse):
            misuse()
