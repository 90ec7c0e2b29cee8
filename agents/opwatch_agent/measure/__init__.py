"""Warm-up, timing and verification, in a child process that may crash or hang."""
