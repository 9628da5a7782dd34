"""The CPU's kernels. Each module turns one kind of stage into commands."""
