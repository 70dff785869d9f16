"""Looking after the store: what it holds, pruning it, and carrying files to a machine with no network."""
