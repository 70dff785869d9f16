"""Scripts that the image's own Python runs. They import nothing of rlbake."""
