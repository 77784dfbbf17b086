"""When the loop gives a mapping a turn."""

import random
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, model_validator

from reconciler.options import Duration, Name, Options, Zone

_SHORTEST_INTERVAL = 0.1
_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


class Schedule(Options):
    every: Duration | None = None
    """The interval from the start of one turn to the next."""
    cron: Name | None = None
    """Cron with five fields, or six with the seconds first. `R` is a random second, minute or hour."""
    timezone: Zone | None = None
    """The zone of `cron`. Default: the mapping's."""

    @model_validator(mode="after")
    def _has_times(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError("give either every or cron.")
        if self.every is not None and not _SHORTEST_INTERVAL <= self.every < 10**9:
            raise ValueError("an interval is at least 100ms, and less than 30 years.")
        self.next_after(datetime.now(UTC), "UTC")
        return self

    def next_after(self, moment: datetime, timezone: str, mapping: str = "") -> datetime:
        if self.cron is None:
            return moment + timedelta(seconds=self.every or 0)
        from cronsim import CronSim, CronSimError

        try:
            fields = _without_random(_NICKNAMES.get(self.cron, self.cron).replace("?", "*"), mapping)
            return next(CronSim(fields, moment.astimezone(ZoneInfo(self.timezone or timezone)))).astimezone(UTC)
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never comes"
            raise ValueError(f'this is neither an interval like 30s nor cron like "0 6 * * *": {cause}.') from None


def _without_random(cron: str, mapping: str) -> str:
    """Drawn from the mapping's name: a fresh draw after a turn or a restart could come round twice in one period."""
    fields, draws = cron.split(), random.Random(mapping)
    for position, choices in zip(range(len(fields) - 4, -1, -1), (24, 60, 60), strict=False):
        if fields[position] == "R":
            fields[position] = str(draws.randrange(choices))
    return " ".join(fields)


def _schedule(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"every" if re.fullmatch(r"[\d.]+|([\d.]+\s*[a-z]+\s*)+", value.strip()) else "cron": value}


AnySchedule = Annotated[Schedule, BeforeValidator(_schedule, json_schema_input_type=Schedule | str)]
