"""Connecting and logging in to an FTP server."""

import re
import ssl
from pathlib import Path

import aioftp

from reconciler.errors import SourceError, UnreachableError
from reconciler.files import in_project
from reconciler.network import no_connection, trusted_certificates, untrusted
from reconciler.sources.ftp_connections import Connection
from reconciler.sources.ftp_options import FtpOptions
from reconciler.sources.ftp_replies import refusal


def on_wire(text: str, encoding: str) -> str:
    try:
        if not re.search(r"[\r\n\0]", text):
            return text.encode(encoding, "surrogateescape").decode("latin-1")
    except UnicodeEncodeError:
        pass
    raise SourceError("a name or a credential has a character that cannot be sent.", "Check it, and encoding.")


async def connect(options: FtpOptions, project: Path) -> Connection:
    is_implicit = options.tls == "implicit"
    port = options.port or (990 if is_implicit else 21)
    connection = Connection(
        encoding="latin-1",
        socket_timeout=options.timeout,
        connection_timeout=options.timeout,
        ssl=_certificates(options, project) if is_implicit else None,
    )
    try:
        try:
            await connection.connect(options.host, port)
            await _log_in(connection, options, project)
        except BaseException:
            connection.close()
            raise
    except aioftp.StatusCodeError as error:
        doing = f'{options.host} refused the login of "{options.username}"'
        raise refusal(error, doing, "Check username, password and tls.") from error
    except (OSError, ValueError) as error:
        raise untrusted(options.host, error) or no_connection(f"{options.host}:{port}", error) from error
    return connection


async def _log_in(connection: Connection, options: FtpOptions, project: Path) -> None:
    is_secure = options.tls == "implicit"
    if options.tls in ("auto", "explicit"):
        is_secure = (await connection.command("AUTH TLS", ("234", "4xx", "5xx")))[0] == "234"
        if is_secure:
            await connection.stream.start_tls(_certificates(options, project), options.host)
        elif options.tls == "explicit" or options.ca_file:
            raise UnreachableError(f"{options.host} does not offer TLS.", "Check port and tls.")
    password = options.password.get_secret_value() if options.password else "anonymous@"
    await connection.login(on_wire(options.username, options.encoding), on_wire(password, options.encoding))
    if is_secure:
        await connection.command("PBSZ 0", "200")
        await connection.command("PROT P", "200")
    features = (await connection.ask("FEAT"))[1].upper()
    connection.has_mlsd = "MLST" in features
    if "UTF8" in features and options.encoding == "utf-8":
        await connection.ask("OPTS UTF8 ON")
    await connection.command("TYPE I", "200")
    code, text = await connection.ask(f"CWD {on_wire(options.folder, options.encoding)}")
    if code.startswith("5"):
        raise UnreachableError(
            f'"{options.path}" on {options.host} cannot be opened: {code} {text.rstrip(".")}.', "Check path."
        )
    connection.folder = str(await connection.get_current_directory())


def _certificates(options: FtpOptions, project: Path) -> ssl.SSLContext:
    return trusted_certificates(in_project(project, options.ca_file) if options.ca_file else None)
