"""Lowering: fits a session's copy of a model to the kernels of one provider. The result is never saved."""
