/* Preloaded, this makes the host's UCX keep its progress callbacks where the plugin cannot find them. */
int ucs_callbackq_add(void *queue, void *callback, void *argument) {
    (void) queue, (void) callback, (void) argument;
    return 0;
}

void ucs_callbackq_remove(void *queue, int id) {
    (void) queue, (void) id;
}
