"""Publishing an image with its evidence, and pulling and verifying a published one."""
