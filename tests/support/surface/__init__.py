"""The public surface as a flat record, and what counts as breaking it.

The record maps a name, such as "opwatch serve > --port", to its facts. Parts of a name are joined
by " > ". Every fact is optional:

    flow      "in" for what users give, "out" for what they get, or "both"
    types     the alternatives that it may be
    values    the only values that it may have
    required  users must give it
    limits    JSON Schema's bounds and patterns
    default   what it is when left out
    position  its place among the positional parameters
"""
