"""The programs of tests/mpi on Soft-RoCE verbs devices, in a QEMU guest."""
