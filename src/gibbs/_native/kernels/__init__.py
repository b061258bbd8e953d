"""C sources: SIMD kernels and the block interface that they share."""
