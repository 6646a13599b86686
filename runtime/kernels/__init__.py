"""The reference kernels, one file a family. They define the meaning, serve folding, and are the fallback."""
