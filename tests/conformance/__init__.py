"""Runs other people's MPI suites on the plugin, against a list of the failures that are expected."""
