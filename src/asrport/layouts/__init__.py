"""The names, axis orders, metadata and sidecars that each runtime expects of the same graphs."""
