"""The smoke job: starts it in a container or here, and reports on it. `job/` is what runs inside."""
