"""The formats, in the order in which a file is tried against them."""

from opwatch.importers.formats import github_action

FORMATS = (github_action.FORMAT,)
