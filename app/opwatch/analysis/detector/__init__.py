"""Steps in a list of numbers."""
