"""Files that are sent to `reconciler run --listen`, each with its own format and columns."""
