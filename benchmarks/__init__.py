"""Our speed beside our peers'. `python -m benchmarks.cpu --help`; docs/performance.md has the method."""
