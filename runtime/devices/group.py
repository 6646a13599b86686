"""The devices of one session."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphopt.runtime.devices.device import Device
from graphopt.runtime.devices.transfer import Copy, DataTransferManager, HostTransfer
from graphopt.runtime.provider import Provider


class DeviceGroup:
    """Its providers' transfers, in their order, and the contexts that all work on their devices happens in."""

    def __init__(self, providers: Sequence[Provider]) -> None:
        self.providers = [provider for provider in providers if not provider.device.is_host]
        transfers = [transfer for provider in providers if (transfer := provider.transfer()) is not None]
        self.transfers = DataTransferManager([*transfers, HostTransfer()])
        self.devices = [provider.device for provider in self.providers]

    def running(self) -> AbstractContextManager[Any]:
        if len(self.providers) == 1:
            return self.providers[0].running() or contextlib.nullcontext()
        with contextlib.ExitStack() as stack:
            for provider in self.providers:
                stack.enter_context(provider.running() or contextlib.nullcontext())
            return stack.pop_all()

    def wait_until_idle(self) -> None:
        """Wait for all work on the devices, whoever queued it."""
        with self.running():
            self.transfers.wait_until_idle()

    def move(self, value: Any, target: Device) -> Any:
        """A value on a device, ready to be read: the value itself if it is there already."""
        source = self.transfers.locate(value)
        if source is None or source == target or (source.is_host and target.is_host):
            return value
        moved = self.transfers.copy(value, source, target)
        if target.is_host:
            self.transfers.synchronize()
        return moved

    def move_all(self, values: Sequence[Any], targets: Sequence[Device | None]) -> list[Any]:
        """Like `move`, in one batch and with one wait at most. A target of None leaves a value where it is."""
        moved, copies = list(values), {}
        for index, (value, target) in enumerate(zip(values, targets, strict=True)):
            source = target and self.transfers.locate(value)
            if source and target and source != target and not (source.is_host and target.is_host):
                copies[index] = Copy(value, source, target)
        for index, copied in zip(copies, self.transfers.copy_all(copies.values()), strict=True):
            moved[index] = copied
        if any(copy.target.is_host for copy in copies.values()):
            self.transfers.synchronize()
        return moved
