"""What each page shows, as documents that are also its JSON. Values are in base units."""
