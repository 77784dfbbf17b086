"""The credentials of sources and targets that log in with a password or a token."""

import base64

from pydantic import SecretStr


def check_login(username: str | None, password: SecretStr | None, token: SecretStr | None = None) -> None:
    """For a validator."""
    if token and username:
        raise ValueError("give either a token, or a username and a password.")
    if password and not username:
        raise ValueError("a password needs a username.")


def authorization(
    username: str | None, password: SecretStr | None, token: SecretStr | None, token_scheme: str = "Bearer"
) -> dict[str, str]:
    """The HTTP header, if there are credentials."""
    if username:
        pair = f"{username}:{password.get_secret_value() if password else ''}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    return {"Authorization": f"{token_scheme} {token.get_secret_value()}"} if token else {}
