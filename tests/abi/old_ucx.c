/* Preloaded, this makes the host's UCX claim to be 1.12.1. */
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release) {
    *major = 1;
    *minor = 12;
    *release = 1;
}
