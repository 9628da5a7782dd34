"""What every backend needs to run, with no kernels in it."""
