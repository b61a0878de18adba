"""The headers between the runner and a builtin."""

VARIANTS_HEADER = "Variants"
"""On a call: the variants of the real function that the image may be, with spaces between."""
DECLINED_HEADER = "Declined"
"""On an answer whose stderr says why the builtin declined."""
