import pytest

from world.games import get_role, parse_seat_name


@pytest.mark.parametrize(
    ("name", "role", "index"),
    [
        ("navigator-0", "navigator", 0),
        ("red-team-12", "red-team", 12),
        ("navigator", "navigator", None),
        ("red-team", "red-team", None),
        ("navigator-", "navigator-", None),
        ("navigator-²", "navigator-²", None),
        ("7", "7", None),
    ],
)
def test_seat_name_parses_into_role_and_index(name, role, index):
    assert parse_seat_name(name) == (role, index)
    assert get_role(name) == role
