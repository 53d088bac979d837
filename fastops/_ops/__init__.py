"""The drop-ins and the fused ops: signatures, and what runs where the kernels do not."""
