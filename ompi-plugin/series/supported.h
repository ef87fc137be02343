/* Each folder here holds what is particular to one series of Open MPI, under the same file names.
 * scripts/ompi-cflags puts one of them on the include path, so no other code tests the version.
 *
 * A new series needs a folder, a mention below, a Cargo feature and a place in the Makefile's SERIES. */
#pragma once

/* Ends a message that says that the plugin was built for the wrong series. */
#define REBUILD_COMMAND "make install with its mpicc, or make plugin OMPI=4.1 or OMPI=5.0"

/* Each series, oldest first, with a symbol that no earlier one has. A packager may replace the version string. */
#define SERIES_BY_SYMBOL {"4.1", "opal_pmix"}, {"5.0", "opal_accelerator"}
