"""The one strict CBOR decoder."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Any, NoReturn

import cbor2

from relay.errors import Reason, Refusal
from relay.product import Buffer

dumps = cbor2.dumps


class _NoTags(Mapping[int, Any]):
    """cbor2 turns tags into regular expressions, MIME messages and more, unless each is overridden."""

    def __getitem__(self, tag: int) -> NoReturn:
        raise cbor2.CBORDecodeError(f"tag {tag} is not allowed")

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 0


_NO_TAGS = _NoTags()


def loads(data: Buffer) -> Any:
    stream = BytesIO(data)
    try:
        value = cbor2.load(
            stream,
            semantic_decoders=_NO_TAGS,
            max_depth=8,
            allow_indefinite=False,
            strict_hashable_types=True,
        )
    except cbor2.CBORDecodeError as error:
        raise Refusal(Reason.MALFORMED, f"bad CBOR: {error}") from None
    if stream.tell() != len(data):
        raise Refusal(Reason.MALFORMED, "bad CBOR: bytes follow its end")
    return value
