"""`python -m opwatch_agent`, the same as `opwatch-agent`."""

from opwatch_agent.cli import main

if __name__ == "__main__":
    main()
