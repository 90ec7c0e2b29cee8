"""`python -m opwatch`."""

from opwatch.cli import main

main()
