"""The CUDA provider. Only `context.py` imports CuPy, so placement and code generation work without it."""
