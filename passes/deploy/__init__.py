"""The everyday jobs of deployment. Each changes what a model accepts or computes, so none runs unless asked for."""
