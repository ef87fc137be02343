"""MPI programs run over the plugin by the real mpirun of each host."""
