"""Podman cannot list its images while another client is storing one."""

from unittest import mock

import pytest
from docker.errors import APIError

from rlbake.base.errors import MachineError
from rlbake.engine import client

HALF_STORED = APIError("500", explanation='locating item named "manifest" for image: file does not exist')


def listed(monkeypatch, *answers):
    monkeypatch.setattr(client, "_PAUSES", (0, 0))
    return client.Engine.image_ids(mock.Mock(**{"_api.images.side_effect": answers}))


def test_the_list_is_asked_for_again(monkeypatch):
    assert listed(monkeypatch, HALF_STORED, HALF_STORED, [{"Id": "a"}]) == ["a"]


@pytest.mark.parametrize("answers", [[HALF_STORED] * 3, [APIError("500", explanation="broken"), []]])
def test_a_lasting_or_other_refusal_is_reported(monkeypatch, answers):
    with pytest.raises(MachineError, match="could not list its images"):
        listed(monkeypatch, *answers)
