"""Detects objects in images or video. The same as `refinedet demo`; see `--help`."""

from refinedet_gluon.cli.main import main

if __name__ == "__main__":
    main("demo")
