"""From somebody's broken environment to a diagnosis, a variant or a working virtual environment."""
