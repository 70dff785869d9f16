"""Starting a stack: in a container, on a cluster, or as a virtual environment."""
