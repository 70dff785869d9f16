"""`tiny` under Apptainer, as a user who is not root and has no container engine."""

import pytest
from support.runtime_cases import RuntimeCases

pytestmark = pytest.mark.slow


class TestApptainer(RuntimeCases):
    runtime = "apptainer"
