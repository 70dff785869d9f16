"""Images: the OCI formats, and the two builders that write them."""
