"""Installs the plugin and its packages as a new user would."""
