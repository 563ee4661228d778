"""The training loop and its output directory. Nothing here names a backend."""
