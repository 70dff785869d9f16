import pytest

from rlbake.base.errors import InputError
from rlbake.oci.reference import Reference

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("debian", "docker.io/library/debian"),
        ("nvidia/cuda:12.8.0-devel", "docker.io/nvidia/cuda:12.8.0-devel"),
        ("index.docker.io/debian:12", "docker.io/library/debian:12"),
        ("localhost/a", "localhost/a"),
        ("Example.COM:5000/a/b_c:V1", "example.com:5000/a/b_c:V1"),
        (f"https://example.com/a:1@{DIGEST}", f"example.com/a:1@{DIGEST}"),
        ("[::1]:5000/a", "[::1]:5000/a"),
    ],
)
def test_references_are_completed_as_docker_does(text, full):
    assert str(Reference.parse(text)) == full


def test_a_digest_outranks_a_tag():
    assert Reference.parse(f"example.com/a:1@{DIGEST}").selector == DIGEST


@pytest.mark.parametrize(
    "text",
    [
        "",
        "example.com/",
        "example.com/Team",
        "example.com/a/../b",
        "a:",
        "a:b c",
        "a@sha256:12",
        "x.com:99999/a",
    ],
)
def test_a_malformed_reference_is_refused(text):
    with pytest.raises(InputError, match="is not an image reference"):
        Reference.parse(text)


def test_a_password_in_the_address_is_refused_and_not_echoed():
    with pytest.raises(InputError) as caught:
        Reference.parse("me:hunter2@example.com/a")
    assert "hunter2" not in caught.value.message + caught.value.hint


@pytest.mark.parametrize(
    ("host", "expected"),
    [("127.0.0.1:5000", True), ("localhost", True), ("[::1]:1", True), ("127.0.0.1.example.com", False)],
)
def test_only_loopback_may_fall_back_to_plain_http(host, expected):
    assert Reference.parse(f"{host}/a").on_loopback is expected
