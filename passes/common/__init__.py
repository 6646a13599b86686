"""What several families of rules ask of a graph, and the small pieces that they build. It holds no rule."""
