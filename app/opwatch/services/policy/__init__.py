"""A project's policy: setting it, and finding the rules that hold for a series."""
