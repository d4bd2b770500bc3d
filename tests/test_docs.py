"""The manual's examples run, and print what it says."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT

from runner import limits

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["tutorial", "tables", "python", "folders", "reports", "verdicts"])
def test_examples(cli, blank_pictures, page):
    printed, names = "", {}
    for language, title, body in BLOCK.findall((ROOT / f"docs/{page}.md").read_text("utf-8")):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body)
        elif language == "python":
            exec(body, names)
        elif language == "text":
            for line in body.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("..."))), printed), line
        else:
            for command in re.findall(r"^python -m runner (.*)", body, re.MULTILINE):
                status, printed, err = cli(*shlex.split(command))
                assert status == ("\nDiverged. " in printed), err


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            found = page.parent / target if target else page
            assert found.exists(), target
            if anchor:
                headings = re.findall(r"^#+ (.*)", found.read_text("utf-8"), re.MULTILINE)
                assert anchor in {h.lower().replace(" ", "-").replace(".", "") for h in headings}


def test_the_stated_limits_are_those_in_force():
    stated = re.findall(
        r"\| ([\d,]+) \|$", (ROOT / "docs/configuration.md").read_text("utf-8"), re.MULTILINE
    )
    assert stated == [f"{v.most:,}" for v in vars(limits).values() if isinstance(v, limits.Limit)]
