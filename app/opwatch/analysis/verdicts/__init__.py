"""One commit against its base, and paired rounds."""
