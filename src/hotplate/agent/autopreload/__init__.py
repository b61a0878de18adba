"""Finds out whether imports can be made ahead, in a zygote, with no effect on any function."""
