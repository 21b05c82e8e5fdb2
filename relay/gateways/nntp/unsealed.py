"""Articles without a seal, which this site publishes in its own name if it trusts their peer."""

import time
from contextlib import suppress
from email.errors import MessageError
from email.header import decode_header, make_header
from email.utils import mktime_tz, parsedate_tz

from relay import limits
from relay.codec import textsafe
from relay.errors import DamagedError, Reason, Refusal, RelayError
from relay.gateways.nntp.articles import Article
from relay.gateways.nntp.session import Arrival
from relay.local.inlet import RefusableInlet
from relay.local.worker import Worker
from relay.product import parse_group
from relay.subscriptions.patterns import Patterns

PATH_ATTRIBUTE = "news-path"


class _Inlet(RefusableInlet):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.site.directory)
        self._worker = worker

    def _is_relaying(self) -> bool:
        """A shadow takes only such products. Elsewhere they must be spooled, as no one sends them again."""
        return self._worker.is_at_a_shadow


class Adopter:
    def __init__(self, worker: Worker) -> None:
        self._inlet = _Inlet(worker)

    def publish(self, arrival: Arrival, article: Article, allowed: Patterns) -> None:
        peer = arrival.peer
        groups = [group for group in _groups(article) if group in peer.trust and group in allowed]
        if not groups:
            where = article.text(b"newsgroups")[:200]
            raise Refusal(Reason.NO_RIGHT, f"it has no seal, and that peer is not trusted for {where!r}")
        if len(groups) > limits.NNTP_CROSSPOSTS:
            detail = f"it is posted to {len(groups)} trusted groups; the limit is {limits.NNTP_CROSSPOSTS}"
            raise Refusal(Reason.OVER_LIMIT, detail)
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
        for group in groups:
            try:
                self._inlet.publish(
                    group, name, data, created=created, key=arrival.message_id, attributes=attributes
                )
            except Refusal as refusal:
                if refusal.reason is Reason.DISK:
                    raise
                refusals.append(refusal)
            except RelayError as error:
                raise Refusal(Reason.DISK, str(error)) from None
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
