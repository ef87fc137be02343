"""Measures the plugin beside the other transports that Open MPI can load."""
