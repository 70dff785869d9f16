"""`tiny` under enroot, which no package repository of CI has. Put it on PATH to run these."""

from support.runtime_cases import RuntimeCases


class TestEnroot(RuntimeCases):
    runtime = "enroot"
