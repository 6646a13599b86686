"""Deployment jobs. Each changes what a model accepts or computes, so each runs only on request."""
