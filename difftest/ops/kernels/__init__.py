"""Format-neutral kernels, each with its error bound."""
