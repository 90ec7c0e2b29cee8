"""`opwatch-agent` without the two things that take a second a run: the control, and the look at
how busy the processor is. STAND_IN_DRIVER gives its devices a driver."""

import os

from opwatch_agent.cli import main
from opwatch_agent.host import facts
from opwatch_agent.watch import benches

real_environment = facts.environment

if __name__ == "__main__":
    benches.control = lambda device, options: []
    facts.disturbances = lambda device: []
    if driver := os.environ.get("STAND_IN_DRIVER"):
        facts.environment = lambda device: real_environment(device) | {"driver": driver}
    main()
