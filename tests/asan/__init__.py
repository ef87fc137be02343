"""The C programs with the plugin under AddressSanitizer. `make asan` builds it and runs them."""
