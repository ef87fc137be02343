/* coll/uct: what the plugin calls, which is mostly the pml, for long messages between nodes. */
#include "coll/coll.h"

#include "common/elements.h"
#include "common/groups.h"

static struct btl_uct_name name_of(void *comm, int rank)
{
    return name_in_group(SHIFTED(comm, c_local_group, host.shift), rank);
}

static void *post(void *comm, int rank, uint64_t sequence, void *bytes, size_t len, bool is_receive)
{
    /* Open MPI's own collectives count their tags down from -1, so ours count up from the lowest that the pml has. */
    int tag = (int) (sequence % (host.mca_pml->pml_max_tag / 4)) - host.mca_pml->pml_max_tag;
    ompi_datatype_t *type = &host.ompi_mpi_byte->dt;
    ompi_request_t *request;
    int status = is_receive ? host.mca_pml->pml_irecv(bytes, len, type, rank, tag, comm, &request)
                            : host.mca_pml->pml_isend(bytes, len, type, rank, tag, MCA_PML_BASE_SEND_STANDARD, comm, &request);
    return status == OMPI_SUCCESS ? request : NULL;
}

static bool test(void *handle, size_t *len)
{
    ompi_request_t *request = handle;
    if (!REQUEST_COMPLETE(request)) {
        return false;
    }
    opal_atomic_rmb();
    int error = request->req_status.MPI_ERROR;
    *len = error == MPI_SUCCESS ? request->req_status._ucount : error == MPI_ERR_TRUNCATE ? 0 : SIZE_MAX;
    ompi_request_free(&request);
    return true;
}

const struct coll_uct_host FOR_THE_PLUGIN = {name_of, post, test, combine_wide_floats};
