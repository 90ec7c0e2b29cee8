"""Following a repository: building its commits, running benches on them, and serving jobs."""
