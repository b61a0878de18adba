"""Under a user's own systemd, whose cgroups the user can write to, delegated or not."""

import pytest

from tests.vm import doctor

RUN = ("systemd-run", "--user", "--quiet")


def test_doctor_s_remedy_works_even_through_a_launcher_that_stays():
    like_uv_run = ("sh", "-c", '"$@"; exit', "sh")
    doctor.assert_has_cgroups(doctor.isolation(*RUN, "--scope", "-p", "Delegate=yes", *like_uv_run))


@pytest.mark.parametrize("kind", ["--scope", "--pipe"], ids=["scope", "service"])
def test_a_unit_that_is_not_delegated_is_left_alone(kind):
    doctor.assert_lacks_cgroups(doctor.isolation(*RUN, kind), "lacks Delegate=yes")
