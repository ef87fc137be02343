#include "common/convertors.h"

#include "common/host_symbols.h"

#define SYMBOLS(X)                                                                                 \
    X(opal_convertor_t_class) X(ompi_mpi_local_convertor) X(opal_convertor_prepare_for_send)       \
    X(opal_convertor_prepare_for_recv) X(opal_convertor_pack) X(opal_convertor_unpack)

static struct {
    SYMBOLS(POINTER_TO)
} host;

void convertors_bind(void)
{
    SYMBOLS(BIND_HOSTS)
}

opal_convertor_t *new_convertor(void *buffer, size_t count, ompi_datatype_t *type, bool is_receive)
{
    const opal_convertor_t *local = *host.ompi_mpi_local_convertor;
    opal_convertor_t *convertor = new_object(host.opal_convertor_t_class, host.opal_convertor_t_class->cls_sizeof);
    if (convertor) {
        convertor->remoteArch = local->remoteArch;
        convertor->flags = local->flags;
        convertor->master = local->master;
        (is_receive ? host.opal_convertor_prepare_for_recv : host.opal_convertor_prepare_for_send)(convertor, &type->super, count, buffer);
    }
    return convertor;
}

bool convert_all(void *buffer, size_t count, ompi_datatype_t *type, void *packed, bool unpacks)
{
    opal_convertor_t *convertor = new_convertor(buffer, count, type, unpacks);
    size_t len = count * type->super.size;
    if (!convertor) {
        return false;
    }
    (unpacks ? host.opal_convertor_unpack : host.opal_convertor_pack)(convertor, &(struct iovec){.iov_base = packed, .iov_len = len}, &(uint32_t){1}, &len);
    OBJ_RELEASE(convertor);
    return true;
}
