"""Testing the transforms of any tool: `check_transform`, `graphopt fuzz` and `graphopt reduce`."""
