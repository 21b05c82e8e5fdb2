"""Who sees what."""

import base64
import json
import socket
import subprocess
import time
from types import SimpleNamespace

import msgspec
import pytest
from click.testing import CliRunner

from relay.cli.web import web
from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.site.config import parse_config
from relay.subscriptions.patterns import parse_patterns
from relay.web import metrics, tokens
from relay.web.access import Caller
from relay.web.views import snapshot_for
from tests.cli.harness import wait_for_count
from tests.servers import program
from tests.users import connect_as_nobody
from tests.web import supplied
from tests.web.client import get, get_json, put, token_for, wait_for_web, walk, web_site

STATUS = ["/metrics", "/api/status", "/api/sites", "/api/series"]
EVERYTHING = ["/", "/page/main.js", "/products", "/api/caller", "/api/groups", *STATUS]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Host": "127.0.0.1.example:7380"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"},
    ],
)
def test_other_web_sites_and_proxies_are_not_local(local, group, headers):
    for path in [*EVERYTHING, put(local, group, "x", b"x")]:
        assert get(local, path, headers).status == 403
    assert get(local, "/healthz", headers).text == "ok\n"


def test_local_callers_need_nothing_and_get_no_cors(local):
    for host in "localhost:8000", "LOCALHOST", "[::1]:7380":
        for path in EVERYTHING:
            answer = get(local, path, {"Host": host, "Origin": "http://other.example"})
            assert answer.status == 200
            assert "access-control" not in str(answer.headers).lower()
            assert "default-src 'none'" in answer.headers["Content-Security-Policy"]


def test_another_user_of_the_machine_needs_a_token(local, group):
    path = put(local, group, "x", b"x")
    for header, status in ("", b"401"), (f"Authorization: Bearer {token_for(local, group)}\r\n", b"200"):
        with connect_as_nobody(local.web) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n{header}\r\n".encode())
            assert connection.makefile("rb").readline().split()[1] == status


def test_what_nginx_sends_by_default_is_not_local(local):
    host, port = local.web.split(":")
    for extra, status in ("Connection: close\r\n", b"403"), ("", b"200"):
        with socket.create_connection((host, port)) as connection:
            connection.sendall(f"GET /products HTTP/1.0\r\nHost: {local.web}\r\n{extra}\r\n".encode())
            assert connection.makefile("rb").readline().split()[1] == status


def test_behind_haproxy_a_caller_that_claims_to_be_local_is_not(public, sandbox, tmp_path):
    proxy = SimpleNamespace(web=sandbox.free_address())
    timeouts = "".join(f" timeout {each} 9s\n" for each in ("connect", "client", "server"))
    settings = f"listen web\n mode http\n{timeouts} bind {proxy.web}\n server site {public.web}\n"
    (tmp_path / "haproxy.cfg").write_text(f"global\n maxconn 20\n{settings}")
    opened, closed = put(public, "open.proxied", "x", b"x"), put(public, "closed.proxied", "x", b"x")
    with subprocess.Popen([program("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"]) as process:
        try:
            wait_for_web(proxy)
            statuses = [
                get(proxy, path, {"Host": "localhost"}).status for path in (opened, closed, "/metrics")
            ]
            assert statuses == [200, 404, 401]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("table", "trusts"),
    [("", True), ('listen = "[::1]:80"', True), ('listen = "0.0.0.0:80"', False), ('public = "wx.*"', False)],
)
def test_only_a_private_server_trusts_its_machine(tmp_path, table, trusts):
    assert parse_config(f"[web]\n{table}", tmp_path / "relay.toml").setups["web"].trust_local is trusts


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('listen = "7380"', "host and a port"),
        ('public = "a..b"', "No group"),
        ('key = "k"', "no certificate"),
    ],
)
def test_mistakes_in_the_table(tmp_path, line, words):
    with pytest.raises(RelayError, match=f"relay.toml:2: .*{words}"):
        parse_config(f"[web]\n{line}", tmp_path / "relay.toml")


def test_each_caller_gets_its_groups_and_no_word_of_the_rest(public):
    paths = {each: put(public, f"{each}.wx", f"{each}-name", b"x") for each in ("open", "ours", "secret")}
    everything, member = token_for(public, "*", status=True), token_for(public, "ours.*")
    wait_until(lambda: "secret.wx" in get(public, "/api/groups", token=everything).text, "the groups")
    missing = get(public, f"/products/{'0' * 32}")
    for token, readable, sees_status in (
        (None, {"open"}, False),
        (member, {"open", "ours"}, False),
        (token_for(public, status=True), {"open"}, True),
        (everything, set(paths), True),
    ):
        said = "".join(get(public, path, token=token).text for path in EVERYTHING)
        assert {get(public, path, token=token).status == 200 for path in STATUS} == {sees_status}
        for word, path in paths.items():
            assert (f"{word}.wx" in said) == (f"{word}-name" in said) == (word in readable)
            answer = get(public, path, token=token)
            assert (answer.status, answer.body) == ((200, b"x") if word in readable else (404, missing.body))


@pytest.mark.parametrize(("read", "exports"), [("open.*", True), ("*,!secret.*", True), ("*", False)])
def test_free_text_is_only_for_who_may_read_everything(read, exports):
    whole = supplied.snapshot("secret")
    for group in whole.groups:
        group.samples = []
    cut = snapshot_for(Caller("guest", (parse_patterns(read),), True, lambda _: exports), whole)
    assert b"secret" not in msgspec.json.encode(cut) + metrics.render(cut, cut.groups)
    assert (cut.refusals, len(cut.peers), len(cut.groups)) == (whole.refusals, 2, int(exports))


def test_nothing_leaves_a_network_that_forbids_export(sandbox, hub, group):
    site = web_site(sandbox, "closed", {"public": "*"})
    site.join(hub.invite("closed", group, may_export=False))
    site.start()
    path, token = put(hub, group, "embargoed", b"x"), token_for(site, "*", status=True)
    wait_for_count(1, wait_for_web(site))
    assert get(site, path).status == get(site, path, token=token).status == 404
    said = "".join(get(site, each, token=token).text for each in EVERYTHING)
    assert group not in said
    assert "embargoed" not in said

    site.configure(web={"listen": site.web, "trust_local": False})
    wait_until(lambda: get(site, "/").status == 401, "the reload")
    assert {get(site, each).status for each in [*EVERYTHING, path, "/nothing"]} == {401}
    assert get(site, "/healthz").status == 200
    site.configure(web={"listen": site.web})
    wait_until(lambda: get(site, path).body == b"x", "local callers to be trusted")
    assert [product["name"] for product in walk(site, "products")[0]] == ["embargoed"]


def command(site, *arguments):
    return CliRunner().invoke(web, arguments, env={"RELAY_SITE": str(site.directory)}, catch_exceptions=False)


def test_the_life_of_a_token(public):
    path = put(public, "lives.wx", "x", b"x")
    secret = command(public, "token", "OU metlab", "--read", "Lives.*").stdout.strip()
    basic = {"Authorization": f"Basic {base64.b64encode(f'anyone:{secret}'.encode()).decode()}"}
    assert get(public, path, token=secret).body == get(public, path, basic).body == b"x"
    assert (get(public, "/sign-in").status, get(public, "/sign-in", basic).status) == (401, 303)
    assert get_json(public, "/api/caller", token=secret)["token"] == "OU metlab"
    assert "OU metlab: reads lives.*, until" in command(public, "list").stdout
    assert json.loads(command(public, "list", "--json").stdout.splitlines()[-1])["read"] == "lives.*"
    assert secret not in (public.directory / tokens.FILE).read_text()
    command(public, "revoke", "ou METLAB")
    assert "revoked" in get(public, path, token=secret).text
    assert "expired" in get(public, path, token=token_for(public, "*", expires=time.time() - 1)).text
    for nonsense in "Basic !", "Basic /w==", "Bearer", "\xff":
        assert get(public, path, {"Authorization": nonsense}).status == 401


def test_mistakes_with_tokens(sandbox):
    site = sandbox.site("idle")
    for arguments, words in (
        (("token", "x"), "open nothing"),
        (("token", "\n", "--status"), "Name the token"),
        (("token", "x", "--read", "wx.* name=a"), "whole groups"),
        (("revoke", "x"), "No token"),
    ):
        with pytest.raises(RelayError, match=words):
            command(site, *arguments)
    for text, words in ('{"version": 2}', "newer relay"), ("{", "damaged"):
        (site.directory / tokens.FILE).write_text(text)
        with pytest.raises(RelayError, match=words):
            token_for(site)
        assert (site.directory / tokens.FILE).read_text() == text
