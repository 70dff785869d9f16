"""OCI images: their formats, their layout on disk, and registries."""
