"""The OpenCL kernels. Each module turns stages into commands for the `.cl` files beside it."""
