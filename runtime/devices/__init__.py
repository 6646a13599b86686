"""Where arrays live, and how they move from one place to another."""
