"""Infrastructure without domain knowledge: errors, files, checksums, code hashing, settings and compute backends."""
