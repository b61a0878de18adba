"""Learned preloading: a function whose imports are slow gets a parent that has made them.

They are never made in its environment's zygote, whose other functions would see what they did.
"""
