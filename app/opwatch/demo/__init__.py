"""What `opwatch demo` shows: a real repository to measure, and a simulated lab."""
