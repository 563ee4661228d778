"""Box geometry in NumPy."""
