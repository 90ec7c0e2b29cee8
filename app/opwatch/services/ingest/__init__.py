"""A document or a file becomes stored runs."""
