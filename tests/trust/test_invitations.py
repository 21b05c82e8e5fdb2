import textwrap
from contextlib import suppress

import pytest

from relay.errors import RelayError
from relay.subscriptions.patterns import parse_patterns
from relay.trust.invitations import Invitation, load_invitation
from relay.trust.keys import Key
from tests.trust.members import LATER, founded, invite, joined

INVITATION = invite(founded(), read="wx.*")
LINE = str(INVITATION)


def test_the_line_holds_everything():
    loaded = load_invitation(LINE)
    assert (loaded.ticket.id, loaded.addresses) == (INVITATION.ticket.id, INVITATION.addresses)
    assert loaded.accept(Key()).name == "guest"
    assert LINE.isascii() and LINE.split() == [LINE]


@pytest.mark.parametrize(
    "saved",
    [
        f"{LINE}\n",
        f"\ufeff# From the root\r\n\r\n  {LINE} \r\n",
        f"'{LINE}'",
        f"\u201c{LINE}\u201d",
        f"<{LINE}>",
        f"{LINE}.",
        textwrap.fill(LINE, 72),
    ],
    ids=["plain", "notepad", "quoted", "curly", "bracketed", "sentence", "wrapped"],
)
def test_as_people_pass_it_on(tmp_path, saved):
    (tmp_path / "invitation").write_bytes(saved.encode())
    assert str(load_invitation(str(tmp_path / "invitation"))) == LINE


def test_every_truncation_is_explained():
    for end in range(len("relay1-"), len(LINE)):
        with pytest.raises(RelayError, match="cut short or damaged"):
            load_invitation(LINE[:end])


def test_no_typo_gives_a_different_invitation():
    for index in range(len(LINE)):
        for typo in ("", "A", "é"):
            with suppress(RelayError):
                assert str(load_invitation(LINE[:index] + typo + LINE[index + 1 :])) == LINE


def test_what_is_not_an_invitation(tmp_path):
    member = joined(founded())
    (tmp_path / "wide").write_text(LINE, "utf-16")
    for argument, said in [
        ("", "neither"),
        ("relay2-invitation.txt", "neither"),
        (tmp_path / "wide", "UTF-8"),
        (tmp_path, "Cannot read"),
        ("relay2-AAAA", "newer relay"),
        (LINE + LINE, "damaged"),
        (Invitation(INVITATION.ticket, Key(), ()), "damaged"),
        (Invitation(member.own, member.key, ()), "damaged"),
    ]:
        with pytest.raises(RelayError, match=said):
            load_invitation(str(argument))


def test_an_expired_invitation_says_whom_to_ask():
    with pytest.raises(RelayError, match=r"expired at .* Ask root"):
        INVITATION.check_in_force(LATER + 1)


def test_asking_only_for_what_may_not_be_read_is_an_error():
    INVITATION.check_readable(parse_patterns("*.ktlx"))
    with pytest.raises(RelayError, match=r"which is 'wx\.\*'"):
        INVITATION.check_readable(parse_patterns("sat.*"))
