"""What happens to an image after the smoke job: publishing, pulling, verifying, running and deploying."""
