"""Fourier transforms, windows and the mel scale. A complex number is a last axis of two."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


def _signal(xp: Namespace, x: Array) -> Array:
    """A real or complex array, from a tensor whose last axis holds one or two parts."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"a signal needs a last axis of 1 (real) or 2 (complex), not the shape {list(x.shape)}")
    x = widen(x)
    if x.shape[-1] == 2:
        x = xp.ascontiguousarray(x).view(np.result_type(x.dtype, np.complex64))
    return x[..., 0]


def _parts(xp: Namespace, spectrum: Array) -> Array:
    parts: Array = xp.stack([spectrum.real, spectrum.imag], axis=-1)
    return parts


def _forward(xp: Namespace, signal: Array, length: int, axis: int, onesided: int) -> Array:
    if onesided and signal.dtype.kind == "c":
        raise ValueError("a one-sided transform needs a real signal")
    return _parts(xp, (xp.fft.rfft if onesided else xp.fft.fft)(signal, n=length, axis=axis))


@KERNELS.add("DFT", since=17, host_inputs=(1, 2))
def dft(
    xp: Namespace,
    x: Array,
    dft_length: Array | None = None,
    axis_input: Array | None = None,
    *,
    axis: int = -2,
    inverse: int,
    onesided: int,
) -> Array:
    signal = _signal(xp, x)
    axis = normalize_axis(axis if axis_input is None else axis_input.item(), x.ndim)
    if axis == signal.ndim:
        raise ValueError("the last axis holds the parts of a number, and cannot be transformed")
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    if dft_length is not None:
        length = dft_length.item()
    if not inverse:
        y = _forward(xp, signal, length, axis, onesided)
    elif onesided:
        y = xp.fft.irfft(signal, n=length, axis=axis)[..., None]
    else:
        y = _parts(xp, xp.fft.ifft(signal, n=length, axis=axis))
    return y.astype(x.dtype, copy=False)


@KERNELS.add("STFT", since=17, host_inputs=(1, 3))
def stft(
    xp: Namespace,
    x: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    # In float32 a faint bin can cancel to exactly zero, and a model that takes its phase then gets NaN.
    wide = x.astype(np.float64)
    signal = _signal(xp, wide[..., None] if x.ndim == 2 else wide)  # PyTorch leaves out a real signal's last axis
    step, samples = frame_step.item(), signal.shape[-1]
    length = frame_length.item() if frame_length is not None else samples if window is None else window.size
    if window is not None and window.shape != (length,):
        raise ValueError(f"a window of shape {list(window.shape)} does not fit frames of {length}")
    if step < 1 or not 0 < length <= samples:
        raise ValueError(f"{samples} samples cannot be cut into frames of {length} in steps of {step}")
    frames = signal.take(xp.arange(0, samples - length + 1, step)[:, None] + xp.arange(length), axis=-1)
    if window is not None:
        frames *= widen(window)
    return _forward(xp, frames, length, -1, onesided).astype(x.dtype, copy=False)


def _cosine_window(size: Array, periodic: int, output_datatype: int, coefficients: Sequence[float]) -> Array:
    count = size.item()
    if count < 0:
        raise ValueError(f"the size {count} is negative")
    angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    window: Array = np.cos(np.outer(angles, range(len(coefficients)))) @ coefficients
    return window.astype(DType(output_datatype).numpy)


@KERNELS.add("HannWindow", since=17)
def hann_window(size: Array, *, periodic: int, output_datatype: int) -> Array:
    return _cosine_window(size, periodic, output_datatype, (0.5, -0.5))


@KERNELS.add("HammingWindow", since=17)
def hamming_window(
    size: Array, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Array:
    return _cosine_window(size, periodic, output_datatype, (alpha, -beta))


@KERNELS.add("BlackmanWindow", since=17)
def blackman_window(size: Array, *, periodic: int, output_datatype: int) -> Array:
    return _cosine_window(size, periodic, output_datatype, (0.42, -0.5, 0.08))


@KERNELS.add("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Array, dft_length: Array, sample_rate: Array, lower_hertz: Array, upper_hertz: Array, *, output_datatype: int
) -> Array:
    """One triangle a column, with its corners on whole bins."""
    length, rate = dft_length.item(), sample_rate.item()
    if min(length, rate) < 1 or bands.item() < 0:
        raise ValueError("dft_length and sample_rate must be positive, and num_mel_bins not negative")
    edges = np.array([float(lower_hertz.item()), float(upper_hertz.item())])
    bins = np.arange(length // 2 + 1)[:, None]
    if not ((edges >= 0) & ((length + 1) * edges // rate < len(bins))).all():
        raise ValueError(f"the edges {edges.tolist()} are outside the spectrum of a signal sampled at {rate} Hz")
    low, high = np.log1p(edges / 700)  # the mel scale, but for a factor that cancels
    hertz = 700 * np.expm1(np.linspace(low, high, bands.item() + 2, endpoint=False))
    corners = (length + 1) * hertz // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(DType(output_datatype).numpy)
