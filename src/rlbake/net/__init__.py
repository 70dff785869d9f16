"""Everything that talks to an index, a mirror or a registry."""
