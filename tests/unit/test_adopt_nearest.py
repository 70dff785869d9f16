"""Which shipped stack an adopted variant starts from."""

import pytest
from support.releases import shipped_lock

from rlbake.adopt import stack
from rlbake.adopt.draft import Draft


@pytest.mark.parametrize(
    ("like", "without", "expected"),
    [
        ("trl", (), "trl"),
        ("ms-swift", (), "ms-swift"),
        ("trl", ("trl",), "vllm-cu130"),
        ("ms-swift", ("ms-swift", "trl"), "vllm-cu130"),
        ("megatron", ("megatron-core",), "vllm-cu130"),
    ],
)
def test_no_trainer_is_inherited_that_the_repository_does_not_use(like, without, expected):
    lock = shipped_lock(like)
    versions = {name: version for name, version in lock.versions().items() if name not in without}
    draft = Draft(name="paper", python="3.12", cuda=lock.cuda)
    assert stack.nearest(draft, versions).variant == expected
