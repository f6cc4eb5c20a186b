"""MkDocs hooks, which let the pages stay as a repository's viewer wants them."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import leapnet


def on_files(files: Files, config: Any) -> Files:
    """Make the README the home page, and add the changelog."""
    for name, page in (("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        text = Path(config.config_file_path).with_name(name).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """List a module's ``__all__``, since inspection would also find what it imports."""

    def with_members(match: re.Match[str]) -> str:
        names = getattr(getattr(leapnet, match[1]), "__all__", None)
        return f"{match[0]}\n    options: {{members: {names}}}" if names else match[0]

    return re.sub(r"^::: leapnet\.(\w+)$", with_members, markdown, flags=re.MULTILINE)


def on_page_content(html: str, **_: Any) -> str:
    """Drop the docstrings' Sphinx roles, and the escapes of bars in tables."""
    return re.sub(r":(?:class|func|meth|mod|attr):<code>~?", "<code>", html).replace(r"\|", "|")
