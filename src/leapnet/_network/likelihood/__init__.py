"""The families of targets, the compiled kernels, and the derivatives by the weights."""
