"""The README's commands run, and what the manual shows is true."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter

import pytest
import typer.main
from ruamel.yaml import YAML

import reconciler
from reconciler import cli
from reconciler.engine.drift import SIDES
from reconciler.extensions import EXTENSIONS
from reconciler.uploads.settings import UploadSettings
from tests import reference
from tests.manual import DOCS, FENCED, anchor, blocks, prose, read
from tests.screenshots import CORRECTION
from tests.walkthrough import saved_blocks
from tests.workspace import ROOT

README = ROOT / "README.md"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [README, *MANUAL, *sorted((ROOT / "specs").rglob("README.md"))]


@pytest.mark.slow
def test_the_readme_gets_a_new_user_from_nothing_to_rows(tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "out", "state", "tests", "__pycache__"))
    quickstart, own_files = blocks(README, "sh")
    script = "\n".join([quickstart, *CORRECTION, own_files])
    environment = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    shown = subprocess.run(["sh", "-e"], input=script, cwd=checkout, env=environment, capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    [pictured] = re.findall(r'correction.png" .* alt=".*: (total: .+)"', read(README))
    assert shown.stdout.count("Applied: 3 added (10 rows).") == 2
    assert pictured in shown.stdout
    assert shown.stdout.endswith("Applied: 3 added (10 rows).\n")


def test_the_references_are_current():
    """Making them fails for a key or a flag that has no description."""
    stale = [file.name for file, text in reference.pages().items() if read(file) != text]
    assert not stale, "run: python -m tests.reference"


def test_every_block_is_of_a_known_language():
    """So that no spec escapes the next test by being marked `yml`, or not at all."""
    for page in PAGES:
        for language, body in FENCED.findall(read(page)):
            assert language in ("yaml", "sh", "python", "toml", "sql", "json", "text", ""), page
            assert language == "yaml" or not re.search(r"^(sources|targets|mappings):", body, re.MULTILINE), page


def completed(shown):
    """What a fragment takes for granted, as a second spec file."""
    spec = YAML(typ="safe").load(shown)
    usual = {
        "sources": {"inbox": {"type": "local", "path": "inbox"}},
        "targets": {"warehouse": {"type": "sqlite", "path": "out/warehouse.db"}},
        "mappings": {"orders": {"source": "inbox", "target": "warehouse"}},
    }
    if {*usual} <= {*spec}:
        return {}
    if "mappings" in spec:
        del usual["mappings"]
    return {section: entries for section, entries in usual.items() if not {*entries} & {*spec.get(section, ())}}


@pytest.mark.parametrize(
    "shown",
    [
        pytest.param(shown, id=f"{page.relative_to(ROOT)}-{number}")
        for page in PAGES
        for number, shown in enumerate(blocks(page, "yaml"), 1)
        # That page's spec needs its package, and test_extending.py applies it.
        if page.name != "extending.md"
        # test_how_to.py applies the specs that a reader saves. A Kubernetes manifest is no spec.
        and shown not in saved_blocks(page)
        and not shown.startswith("apiVersion:")
    ],
)
def test_every_spec_that_is_shown_is_valid(ws, shown, monkeypatch):
    for name in re.findall(r"\$\{env\.(\w+)", shown):
        monkeypatch.setenv(name, "https://example.org/hook" if name.endswith("WEBHOOK") else "value")
    (ws.folder / "keys").mkdir()
    for name, kind in (("ours", "PRIVATE"), ("ours-2023", "PRIVATE"), ("bank", "PUBLIC")):
        (ws.folder / f"keys/{name}.asc").write_text(f"-----BEGIN PGP {kind} KEY BLOCK-----")
    (ws.folder / "reading.proto").write_text('syntax = "proto3"; message Reading { double celsius = 1; }')
    ws.write_spec(shown)
    ws.write_spec(json.dumps(completed(shown)), "rest.yaml")
    ws.run("validate")


def test_every_command_that_is_shown_exists_with_its_flags():
    commands = dict(reference.commands(typer.main.get_command(cli.app)))
    shown = [line for page in PAGES for line in re.findall(r"`reconciler ([^`]+)`", prose(page))]
    scripts = "".join(script for page in PAGES for script in blocks(page, "sh"))
    shown += re.findall(r"(?:^|&& )reconciler (.+)", scripts, re.MULTILINE)

    def exists(line):
        words = shlex.split(re.sub(r"^-C \S+ ", "", line), comments=True)
        command = commands.get(words[0]) or commands.get(" ".join(words[:2]))
        flags = {word for word in words if word.startswith("-")}
        return command and flags <= {flag for parameter in command.params for flag in parameter.opts}

    slips = ["import", "plan --auto-approve"]
    assert len(shown) > 50
    assert [line for line in (*shown, *slips) if not exists(line)] == slips


def anchors(page):
    found = Counter(map(anchor, re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)))
    return {f"{name}-{repeat}" if repeat else name for name, count in found.items() for repeat in range(count)}


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)(.+?)\)", prose(page))]

    def leads_somewhere(page, link):
        path, _, heading = link.partition("#")
        file = page.parent / path if path else page
        return file.exists() and (not heading or heading in anchors(file))

    slips = [(README, "docs/nowhere.md"), (README, "docs/specs.md#nowhere")]
    assert len(links) > 200
    assert [link for link in (*links, *slips) if not leads_somewhere(*link)] == slips


def test_the_readme_leads_to_every_page():
    assert [page.name for page in MANUAL if f"({page.relative_to(ROOT)})" not in read(README)] == []


def test_every_path_that_contributors_are_shown_exists():
    pages = [DOCS / f"{name}.md" for name in ("architecture", "extending", "contributing")]
    named = [path for page in pages for path in re.findall(r"`([\w./]+(?:\.py|/)|[\w.]+/[\w./]+)[` ]", prose(page))]
    assert len(named) > 50
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "reconciler" / path).exists())] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands.md", reconciler.__all__),
        ("formats.md", EXTENSIONS),
        ("production.md", [kind for kinds in SIDES.values() for kind in kinds]),
        ("uploads.md", UploadSettings.model_fields),
    ],
)
def test_the_tables_that_are_not_generated_leave_nothing_out(page, names):
    assert [name for name in names if f"`{name}`" not in read(DOCS / page)] == []
