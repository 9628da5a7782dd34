"""A chain of operators, taken through one band of rows at a time.

The tensors between the links are *inner*. They never exist whole: each thread keeps a few rows of each in its
scratch memory, where the cache holds them. A thread that goes on to the next band keeps the rows that both
bands need. One that starts afresh computes them again.
"""
