"""Rules that turn a difference into findings. Each is a few lines, with one phrase of output."""
