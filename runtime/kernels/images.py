"""Decoding images, and putting them together from blocks."""

from __future__ import annotations

import io
import math

import numpy as np

from graphopt.errors import UnsupportedError
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import integers, sliding_windows, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

# Only those that ONNX names: some of Pillow's other readers start outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@KERNELS.add("ImageDecoder", since=20)
class ImageDecoder:
    def __init__(self, *, pixel_format: str) -> None:
        if pixel_format not in ("RGB", "BGR", "Grayscale"):
            raise ValueError(f"unknown pixel_format {pixel_format!r}")
        try:
            from PIL import Image
        except ImportError as error:
            raise UnsupportedError("ImageDecoder needs Pillow: pip install pillow") from error
        self._open = Image.open
        self._pixel_format = pixel_format

    def __call__(self, encoded: Array) -> Array:
        gray = self._pixel_format == "Grayscale"
        try:
            with self._open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
                pixels = np.atleast_3d(np.array(image.convert("L" if gray else "RGB")))
        except (OSError, SyntaxError):  # the specification asks for an empty image where none can be decoded
            return np.empty((0, 0, 1 if gray else 3), np.uint8)
        return pixels[..., ::-1] if self._pixel_format == "BGR" else pixels


@KERNELS.add("Col2Im", since=18, host_inputs=(1, 2))
def col2im(
    xp: Namespace,
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    strides: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None,
) -> Array:
    windows = sliding_windows(tuple(integers(image_shape)), tuple(integers(block_shape)), strides, dilations, pads)
    taps, blocks = math.prod(windows.kernel), math.prod(windows.output)
    if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != blocks:
        raise ValueError(f"the shape {list(x.shape)} does not hold {blocks} blocks of {taps} elements a channel")
    columns = widen(x).reshape(len(x), x.shape[1] // taps, taps, *windows.output)
    image: Array = xp.zeros(columns.shape[:2] + windows.padded, columns.dtype)
    for tap, place in enumerate(windows.taps):
        image[place] += columns[:, :, tap]
    return image[windows.interior].astype(x.dtype, copy=False)
