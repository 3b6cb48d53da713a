"""What the CPU kernels need from Numba and LLVM: compiling, vectors and threads."""
