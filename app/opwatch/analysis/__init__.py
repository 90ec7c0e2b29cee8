"""Pure functions from points to verdicts, changes and incidents. No database, no HTTP."""
