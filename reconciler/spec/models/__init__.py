"""The models of a spec, from the whole file down."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from reconciler.formats import FORMATS
from reconciler.net.addresses import SecretWebAddress
from reconciler.options import Name, OneOrMany, Options
from reconciler.spec.item_lists import AnyItemList
from reconciler.spec.models.families import FAMILIES, AnySource, AnyTarget
from reconciler.spec.models.mapping import Mapping
from reconciler.spec.models.tables import DeclaredColumn, Output
from reconciler.spec.models.target_keys import documented_mapping, with_keys_of_its_target

__all__ = ["FAMILIES", "DeclaredColumn", "Mapping", "Output", "Spec", "documented_mapping"]

_TEAMS_HOSTS = (".logic.azure.com", ".api.powerplatform.com", ".webhook.office.com")


class Webhook(Options):
    """Is told when a mapping starts or stops failing, being held or overdue, or having lost or missing files."""

    url: SecretWebAddress
    """The address that messages are posted to."""
    only: OneOrMany[Name] = ()
    """The mappings or tags to tell of, or globs of them. Default: all."""
    format: Literal["slack", "teams"] | None = None
    """`teams` adds an Adaptive Card to each message. Default: by the address, and otherwise `slack`."""

    @property
    def is_teams(self) -> bool:
        host = urlsplit(self.url.get_secret_value()).hostname or ""
        return self.format == "teams" if self.format else host.endswith(_TEAMS_HOSTS)


AnyWebhook = Annotated[
    Webhook, BeforeValidator(lambda v: {"url": v} if isinstance(v, str) else v, json_schema_input_type=Webhook | str)
]


class Spec(Options):
    """A reconciler spec file."""

    project: Name | None = None
    """A name that the receipts record, so that another project cannot take this one's mappings for its own."""
    renamed_from: OneOrMany[Name] = ()
    """The project's former names. The next apply puts its new name in their receipts."""
    include: OneOrMany[Name] = ()
    """Globs of more spec files, from the specs folder. One that starts with `!` leaves files out."""
    variables: dict[Name, str | None] = Field(default_factory=dict)
    """For `${var.NAME}`. --var and --var-file override them."""
    lists: dict[Name, AnyItemList] = Field(default_factory=dict)
    """Item lists, for a mapping's `items` and `for_each`, and for `LOOKUP`."""
    sources: dict[Name, AnySource] = Field(default_factory=dict)
    """Where files are, by name."""
    targets: dict[Name, AnyTarget] = Field(default_factory=dict)
    """Where data goes, by name."""
    templates: dict[Name, Mapping] = Field(default_factory=dict)
    """Settings that mappings share through `extends`, by name. No key is required."""
    mappings: dict[Name, Annotated[Mapping, BeforeValidator(with_keys_of_its_target)]] = Field(default_factory=dict)
    """Which files of a source go to which target, and how they are read, by name."""
    notify: dict[Name, AnyWebhook] = Field(default_factory=dict)
    """Webhooks that are told when a mapping starts or stops failing, by name."""

    def owns(self, project: str | None) -> bool:
        """Whether receipts that name this project are ours. Those that name none are anyone's."""
        return project in (None, self.project, *self.renamed_from)

    @model_validator(mode="after")
    def _take_defaults_from_sources_and_targets(self) -> Self:
        for name, mapping in self.mappings.items():
            target, defaults = self.targets.get(mapping.target), dict[str, Any]()
            if target and target.capabilities.takes_raw and not (mapping.format or mapping.asks_for_rows):
                defaults["format"] = FORMATS.find("raw")(type="raw")
            if target and not target.capabilities.can_take_back:
                # It loses nothing when a file shrinks.
                defaults["max_shrink_percent"] = 100
            mapping = mapping.overridden(defaults)
            for end in filter(None, (self.sources.get(mapping.source), target)):
                mapping = mapping.overridden(end.mapping_defaults(mapping))
            self.mappings[name] = mapping
        return self
