"""Evaluates a detector. The same as `refinedet eval`; see `--help`."""

from refinedet_gluon.cli.main import main

if __name__ == "__main__":
    main("eval")
