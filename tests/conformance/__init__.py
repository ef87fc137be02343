"""Runs other people's MPI suites on the plugin, beside a control on Open MPI's own BTLs."""
