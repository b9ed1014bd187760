# The fitting kernels.
