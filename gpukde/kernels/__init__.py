"""Constants and coefficients of the kernels. Nothing here touches a sample."""
