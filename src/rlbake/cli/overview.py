"""What `rlbake --help` shows: the commands grouped by job, each with a summary and an example."""

from typing import NamedTuple


class Entry(NamedTuple):
    summary: str
    example: str


JOBS: dict[str, dict[str, Entry]] = {
    "Describe a stack": {
        "adopt": Entry("Turn a repository or an environment into a variant.", "adopt ./paper --name paper"),
        "init": Entry("Start a workspace with a variant that extends a shipped one.", "init my-images"),
        "list": Entry("List the variants and their main versions.", "list"),
        "lock": Entry("Pin every file of a variant by its hash.", "lock paper -P transformers"),
    },
    "Find problems": {
        "doctor": Entry("Explain an error or a broken environment, and give the fix.", "doctor train.log"),
        "check": Entry("Find incompatibilities, with no GPU and no install.", "check vllm --gpu H100"),
        "smoke": Entry("Serve a model and run the trainer in a variant's image.", "smoke vllm"),
    },
    "Build": {
        "build": Entry("Build a variant's image from its lock.", "build vllm"),
        "env": Entry("Make a virtual environment from a lock, with no container.", "env vllm ~/rl"),
        "render": Entry("Write a variant's Dockerfile.", "render vllm"),
        "context": Entry("Write a directory that BuildKit can build offline.", "context vllm ./context"),
    },
    "Train": {
        "run": Entry("Run a command in a variant's image.", "run vllm -- python train.py"),
        "deploy": Entry(
            "Write job files for Apptainer, Slurm or KubeRay.",
            "deploy vllm --to slurm --registry ghcr.io/team -- python train.py",
        ),
    },
    "Share": {
        "publish": Entry("Push an image that passed its tests.", "publish vllm --registry ghcr.io/team"),
        "pull": Entry(
            "Fetch a published image and show what it passed.", "pull vllm --registry ghcr.io/team"
        ),
        "verify": Entry(
            "Rebuild a published image and compare the two.", "verify vllm --registry ghcr.io/team"
        ),
    },
    "Automate": {
        "matrix": Entry("Print a GitHub Actions matrix of variants.", "matrix --changed-since origin/main"),
        "diff": Entry("Compare two locks, as Markdown.", "diff vllm@HEAD vllm"),
        "catalogue": Entry("Write the table of variants and their test results.", "catalogue"),
    },
    "Maintain": {
        "cache": Entry("Show, prune, verify, export or import the cache.", "cache prune --keep-days 30"),
        "schema": Entry("Print the JSON Schema of variant files.", "schema"),
        "completion": Entry("Print a shell's completion script.", "completion bash"),
    },
}
COMMANDS = {name: entry for commands in JOBS.values() for name, entry in commands.items()}


def example(name: str) -> str:
    """For a command's epilog. The first line stops click from wrapping the others."""
    return f"\b\nExample:\n  rlbake {COMMANDS[name].example}"
