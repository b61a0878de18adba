"""What an error keeps when it is copied, or sent to another process."""

import pickle

import pytest

from hotplate.clients.kubernetes.api import ApiError
from hotplate.model.errors import CallError, Fault, ImagePullError, Reason


@pytest.mark.parametrize("clone", [CallError.copy, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize(
    "error", [ImagePullError(Reason.START_FAILED, "why", "detail", 2.0), ApiError(409, "why")]
)
def test_a_copy_has_the_type_and_the_fields_of_its_original(clone, error):
    copy = clone(error)
    assert copy is not error
    assert (type(copy), vars(copy), str(copy)) == (type(error), vars(error), "why")
    assert copy.fault is Fault.PLATFORM
