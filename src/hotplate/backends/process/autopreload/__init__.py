"""Learned preloading: a function whose imports are slow gets a zygote that has made them.

That is never its environment's zygote, whose other functions would see what the imports did.
"""
