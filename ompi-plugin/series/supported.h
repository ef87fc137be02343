/* Each folder here holds what is particular to one series of Open MPI, under the same file names.
 * scripts/ompi-cflags puts one of them on the include path, so no other code tests the version.
 *
 * A new series needs a folder, a mention below and a Cargo feature. A file that has not changed includes the older one.
 * Once a registry has its headers, it joins the Makefile's SERIES. */
#pragma once

/* Ends a message that says that the plugin was built for the wrong series. */
#define REBUILD_COMMAND "make install with its mpicc, or make plugin OMPI=4.1, OMPI=5.0 or OMPI=6.0"

/* Each series, oldest first, with a symbol that no earlier one has. A packager may replace the version string. */
#define SERIES_BY_SYMBOL {"4.1", "opal_pmix"}, {"5.0", "opal_accelerator"}, {"6.0", SYMBOL_OF_6_0}
#define SYMBOL_OF_6_0 "mca_pml_base_bsend_flush"
