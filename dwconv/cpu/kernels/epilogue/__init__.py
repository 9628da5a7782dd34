"""From sums to stored values: the activation, or the requantization, that every kernel ends with.

Only its `form` is compiled (`code`). Scales, zero points and bounds are `data`.
"""
