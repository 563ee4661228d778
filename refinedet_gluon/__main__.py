"""`python -m refinedet_gluon` is the `refinedet` command."""

from refinedet_gluon.cli.main import main

main()
