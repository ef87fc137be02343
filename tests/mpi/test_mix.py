"""A few seconds of the random mix that tests/soak runs for minutes."""

from tests.mpi.harness import MAIN_FABRICS, Site, on_both_ring_paths


@on_both_ring_paths(MAIN_FABRICS)
def test_random_mix_agrees_with_its_model(site: Site) -> None:
    site.passes("mix mix:1,1.5", "sends puts gets atomics")
