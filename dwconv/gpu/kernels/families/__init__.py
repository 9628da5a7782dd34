"""The kernels that operators share: for each kind of stage, a `.cl` file and the host's side of it."""
