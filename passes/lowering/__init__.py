"""Fitting a session's own copy of a model to the kernels of one provider. What this makes is never saved."""
