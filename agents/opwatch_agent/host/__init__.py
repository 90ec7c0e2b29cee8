"""This host: its devices and their names, its environment, and the conditions of the moment."""
