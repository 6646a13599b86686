"""Cleanup: dead code elimination, CSE, inlining and no-op removal."""
