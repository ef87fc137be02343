"""What Open MPI 6.0 adds. No registry has it, so these exist only when TEST_OMPI names one."""

from tests.mpi.harness import MAIN_HOSTS, ONE_HOST, Site, on

WITH_6_0 = [host for host in MAIN_HOSTS if host.series == "6.0"]

if WITH_6_0:

    @on(ONE_HOST, WITH_6_0)
    def test_large_counts_on_the_whole_stack(site: Site) -> None:
        line = "6.0/large_counts messages one_sided collectives buffered"
        mca = {"pml": "uct", "osc": "sm,uct", "coll_uct_priority": "100"}
        site.passes(line, "matches window_operations collectives", mca=mca, timeout=240)

    @on(ONE_HOST, WITH_6_0)
    def test_large_counts_on_the_btl(site: Site) -> None:
        site.passes("6.0/large_counts messages buffered", timeout=120)
