"""What `validate` prints."""

from collections.abc import Sequence

from reconciler import phrases
from reconciler.errors import SpecProblem
from reconciler.spec.project import Project
from reconciler.views.terminal import say, say_document


def show_problems_as_json(problems: Sequence[SpecProblem]) -> None:
    say_document(ok=not problems, problems=problems)


def show_valid(project: Project, *, as_json: bool) -> None:
    if as_json:
        show_problems_as_json([])
        return
    spec = project.spec
    counts = ((len(spec.sources), "source"), (len(spec.targets), "target"), (len(spec.mappings), "mapping"))
    say(f"The specs are valid: {', '.join(phrases.count(*pair) for pair in counts)}.", "green")
