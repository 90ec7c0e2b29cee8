"""Telling people once: `events` fills the outbox, and `outbox` sends it to `destinations`."""
