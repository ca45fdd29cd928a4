"""The published methods: kernel mean matching, its ensemble, sparse KDEs, uLSIF and KLIEP."""
