"""One scene over many devices. Exports nothing yet."""
