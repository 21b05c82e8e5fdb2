"""Sites with a web server, and calling it."""

import json
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection

from relay import Publisher
from relay.demo.sandbox import wait_until
from relay.web import tokens


def web_site(sandbox, name, web=(), **settings):
    site = sandbox.site(name, **settings)
    site.web = sandbox.free_address()
    site.configure(web={"listen": site.web, **dict(web)})
    return site


def wait_for_web(site):
    def answers():
        with suppress(ConnectionError):
            return get(site, "/healthz").status == 200

    wait_until(answers, "the web server")
    return site


def get(site, path, headers=(), *, method="GET", token=None):
    headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(HTTPConnection(site.web, timeout=20)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        answer.body = answer.read()
    answer.text = answer.body.decode(errors="replace")
    return answer


def put(site, group, name, data):
    with Publisher(site.directory) as publisher:
        return f"/products/{publisher.publish(group, name, data).id}"


def begin_download(site, path):
    connection = HTTPConnection(site.web)
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.request("GET", path)
    return connection.getresponse()


def get_json(site, path, **options):
    answer = get(site, path, **options)
    assert answer.status == 200, answer.text
    return json.loads(answer.body)


def walk(site, query, **options):
    """Every product of a search, and the address from which it would go on."""
    found, page = [], {"more": True, "next": query}
    while page["more"]:
        page = get_json(site, f"/{page['next']}", **options)
        found += page["products"]
    return found, page["next"]


def token_for(site, read="", status=False, expires=None, name="guest"):
    return tokens.issue(site.site, tokens.Token(name, read, expires or 2**35, status))
