"""The CPU architecture of an image, under the name that each ecosystem gives it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    name: str
    """For people."""
    machine: str
    """As `uname -m`, wheel tags and environment markers have it."""
    architecture: str
    """As Debian and OCI images have it."""
    conda_subdir: str
    cuda_target: str
    """The directory under targets/ in a CUDA toolkit."""
    elf_machine: str
    """As pyelftools has it."""
    loader_flags: int
    """The flags of an entry of /etc/ld.so.cache."""

    @property
    def oci(self) -> str:
        return f"linux/{self.architecture}"

    @property
    def triplet(self) -> str:
        """Debian's directory for libraries, under /usr/lib."""
        return f"{self.machine}-linux-gnu"

    def markers(self, python: str) -> dict[str, str]:
        """What environment markers see in an image with this Python version."""
        parts = [*python.split("."), "0", "0"]
        return {
            "python_version": ".".join(parts[:2]),
            "python_full_version": ".".join(parts[:3]),
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.machine,
            "extra": "",
        }


# The only one so far. The host must have it too, since the image's own Python runs there.
PLATFORM = Platform(
    name="x86-64",
    machine="x86_64",
    architecture="amd64",
    conda_subdir="linux-64",
    cuda_target="x86_64-linux",
    elf_machine="EM_X86_64",
    loader_flags=0x303,
)
