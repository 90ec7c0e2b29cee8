"""Two builds in, clues out.

A reader turns an artifact into functions, `difference` pairs them, and the rules turn each pair,
with a profile if there is one, into clues. `document` runs the three steps.
"""
