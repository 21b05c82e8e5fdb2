"""Articles without a seal, which this site publishes in its own name if it trusts their peer."""

import time
from contextlib import suppress
from email.errors import MessageError
from email.header import decode_header, make_header
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property

from relay import limits
from relay.codec import textsafe
from relay.errors import DamagedError, Reason, Refusal, RelayError
from relay.gateways.nntp.articles import Article
from relay.gateways.nntp.session import Arrival
from relay.local.directory import Site
from relay.local.inlet import Inlet
from relay.product import parse_group
from relay.subscriptions.patterns import Patterns

PATH_ATTRIBUTE = "news-path"

_MOST_GROUPS = 16
_FINAL = (Reason.NO_RIGHT, Reason.TOO_BIG, Reason.REVOKED, Reason.EXPIRED)


class Adopter:
    def __init__(self, site: Site) -> None:
        self._site = site

    @cached_property
    def _inlet(self) -> Inlet:
        return Inlet(self._site.directory)

    def publish(self, arrival: Arrival, article: Article, allowed: Patterns) -> None:
        peer = arrival.peer
        groups = [group for group in _groups(article) if group in peer.trust and group in allowed]
        if not groups:
            where = article.text(b"newsgroups")[:200]
            raise Refusal(Reason.NO_RIGHT, f"it has no seal, and that peer is not trusted for {where!r}")
        if b"control" in article.headers:
            raise Refusal(Reason.NO_RIGHT, "it is a control message")
        data, name, created = _content(article.body), _subject(article), _date(article)
        texts = {
            "news-from": article.text(b"from"),
            "news-id": arrival.message_id.decode(errors="replace"),
            PATH_ATTRIBUTE: "!".join(dict.fromkeys([peer.name, *article.path.split("!")])),
        }
        attributes = {key: text[: limits.ATTRIBUTE_LENGTH] for key, text in texts.items()}
        refusals = []
        for group in groups[:_MOST_GROUPS]:
            try:
                self._inlet.publish(
                    group, name, data, created=created, key=arrival.message_id, attributes=attributes
                )
            except RelayError as error:
                if not (reason := next((each for each in _FINAL if str(error).endswith(f"({each}).")), None)):
                    raise Refusal(Reason.DISK, str(error)) from None
                refusals.append(Refusal(reason, str(error).removesuffix(f" ({reason}).")))
        if refusals:
            raise refusals[0]


def _groups(article: Article) -> list[str]:
    groups = []
    for text in article.text(b"newsgroups").split(","):
        with suppress(RelayError):
            groups.append(parse_group(text))
    return list(dict.fromkeys(groups))


def _content(body: bytes) -> bytes:
    if not body.lstrip().startswith(b"=relay-text "):
        return body.replace(b"\r\n", b"\n")
    try:
        return textsafe.decode_whole(body)
    except DamagedError as error:
        raise Refusal(Reason.DAMAGED, str(error).rpartition(". ")[0]) from None


def _subject(article: Article) -> str:
    subject = article.text(b"subject")[: limits.NAME_BYTES // 4]
    with suppress(MessageError, LookupError, ValueError):
        return str(make_header(decode_header(subject))).encode(errors="replace").decode()
    return subject


def _date(article: Article) -> float | None:
    with suppress(ValueError, OverflowError):
        if (parts := parsedate_tz(article.text(b"date"))) and (moment := mktime_tz(parts)) >= 0:
            return min(moment, time.time())  # One dated ahead would stay the newest of its name.
    return None
