"""Telling people once: `news` fills the outbox, and `outbox` sends it to `addresses`."""
