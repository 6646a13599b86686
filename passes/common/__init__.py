"""Graph queries and small builders that several families of rules share. It holds no rule."""
