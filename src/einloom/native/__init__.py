"""Writing, compiling and launching machine code, on a pool of threads."""
