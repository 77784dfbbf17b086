"""An entry of a spec's `notify`."""

from typing import Annotated

from pydantic import BeforeValidator

from reconciler.addresses import SecretWebAddress
from reconciler.options import Name, OneOrMany, Options


class Webhook(Options):
    """Is told when a mapping starts or stops failing, being held or being overdue."""

    url: SecretWebAddress
    """The address that messages are posted to."""
    only: OneOrMany[Name] = ()
    """The mappings or tags to tell of. Default: all."""


AnyWebhook = Annotated[
    Webhook, BeforeValidator(lambda v: {"url": v} if isinstance(v, str) else v, json_schema_input_type=Webhook | str)
]
