import os

import relay


def test_a_newcomer_to_a_queue_that_has_wrapped_has_no_gap(sandbox, caplog):
    site = sandbox.site("origin", queue_size="2MB")
    site.start()
    with relay.Publisher(site.directory) as publisher:
        for number in range(6):
            publisher.publish("wx", str(number), os.urandom(700_000))
    with relay.subscribe(invitation=str(site.invite("reader")), since="all", follow=False) as products:
        assert [product.name for product in products] == ["4", "5"]
    assert "gap" not in caplog.text
