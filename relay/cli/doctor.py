"""`relay doctor`."""

import click

from relay.cli.common import json_option, print_json, site_option
from relay.cli.display import Toned, paint, show, wrapped
from relay.cli.monitoring import errors_are_unknown, exit_with, snapshot_of
from relay.words import counted

_MARGIN = 22
_MARKS = {"ok": "ok", "warning": "warn", "critical": "FAIL"}


@click.command()
@click.argument("peer", required=False)
@click.option("--invitation", help="Try a reader's way in, without a site.")
@json_option
@site_option
def doctor(peer: str | None, invitation: str | None, as_json: bool) -> None:
    """Find out why products do not flow, and say what to do about it.

    It checks this site, and then the DNS, connection, identity, rights, clock and throughput of PEER, which
    is a name or HOST:PORT. Without PEER it tries each upstream. The exit status is as for `relay status`.

    \b
    Examples:
      relay doctor
      relay doctor relay.example.edu:7388
    """
    from relay.local.directory import Site
    from relay.site.inquiry.doctor import examine, examine_invitation, worst
    from relay.site.inquiry.examining import Finding
    from relay.trust.invitations import load_invitation

    findings: list[Finding] = []
    with errors_are_unknown():
        if invitation:
            coming = examine_invitation(load_invitation(invitation), peer)
        else:
            coming = examine(site := Site.existing(), snapshot_of(site), peer)
        for finding in coming:
            if as_json:
                print_json(finding)
            else:
                if not findings or findings[-1].subject != finding.subject:
                    show([*[""] * bool(findings), paint(finding.subject, bold=True)])
                label = Toned(f"  {_MARKS[finding.level]:5} {finding.check}", finding.level)
                show(wrapped(label, finding.words, _MARGIN))
                if finding.fix:
                    show(wrapped("", f"Fix: {finding.fix}", _MARGIN))
            findings.append(finding)
    if not as_json:
        count = sum(each.level != "ok" for each in findings)
        show(["", paint(f"Found {counted(count, 'problem')}." if count else "All is well.", worst(findings))])
    exit_with(worst(findings))
