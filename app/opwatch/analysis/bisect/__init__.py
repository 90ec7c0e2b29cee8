"""Narrowing a change to one commit by measuring again."""
