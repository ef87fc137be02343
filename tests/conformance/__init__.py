"""Runs other people's MPI suites on the plugin, against a list of expected failures."""
