"""A series' levels, epochs, faults and recoveries, and their grouping into incidents."""
