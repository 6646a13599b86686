"""Planners and their native kernels, by family. Every module here is loaded, and registers its own."""
