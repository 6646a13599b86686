"""The built-in passes and rules, by subject, and the default pipelines."""
