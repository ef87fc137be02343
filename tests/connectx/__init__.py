"""Tests of the simulated NIC itself."""
