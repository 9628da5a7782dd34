"""The kernels that operators share, one for each kind of stage."""
