"""Model files, weight initialization and converters."""
