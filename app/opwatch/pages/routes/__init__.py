"""The routes of pages: parse, ask for a view, and answer."""
