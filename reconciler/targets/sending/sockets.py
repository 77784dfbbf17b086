"""Connecting to a server, with faults that are a target's. Imports wait for a connection, which a plan never makes."""

import ssl
from pathlib import Path

from reconciler.errors import PassingTargetError, SourceError, TargetError
from reconciler.files import in_project


def trusted_certificates(project: Path, ca_file: str | None) -> ssl.SSLContext:
    from reconciler.net import connections

    try:
        return connections.trusted_certificates(in_project(project, ca_file) if ca_file else None)
    except SourceError as error:
        raise TargetError(error.message, error.remedy) from error


def connection_fault(host: str, error: BaseException) -> TargetError:
    from reconciler.net import connections

    if untrusted := connections.untrusted(host, error):
        return TargetError(untrusted.message, untrusted.remedy)
    fault = connections.no_connection(host, error)
    return PassingTargetError(fault.message, fault.remedy)
