"""Kernels, devices, providers and the executor. The runtime knows no pass."""
