"""What `opwatch demo` shows beside this machine's own results."""
