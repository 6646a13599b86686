"""Fails, with the cause, unless the CUDA provider can run: `make test-gpu` must not pass by skipping."""

import sys

from graphopt.runtime.cuda.provider import CUDAProvider

if __name__ == "__main__" and (problem := CUDAProvider().why_unavailable()):
    sys.exit(f"no usable GPU: {problem}")
