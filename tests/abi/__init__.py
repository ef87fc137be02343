"""Checks of what the built libraries export, bind to and refuse."""
