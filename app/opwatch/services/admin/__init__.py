"""Administration. What cannot be undone is first worked out as a `Plan`, for someone to approve."""
