"""An MkDocs hook that gives each public module a page of its docstrings."""

from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File

FOLDERS = sorted(Path(__file__).parent.parent.glob("src/sprylearn/[!_]*/"))
NAMES = ["sprylearn", *(f"sprylearn.{folder.name}" for folder in FOLDERS if folder.is_dir())]


class OwnDefaults(griffe.Extension):
    """Parameters that share an entry in a docstring would all show the type and default of the first."""

    def on_object(self, *, obj: Any, **_: Any) -> None:
        for section in obj.docstring.parsed if obj.docstring and (obj.is_class or obj.is_function) else ():
            for entry in section.value if section.kind.value == "parameters" else ():
                if entry.name in obj.parameters:
                    entry.value = obj.parameters[entry.name].default
                    if not isinstance(entry.annotation, str):
                        entry.annotation = obj.parameters[entry.name].annotation


def on_config(config: Any) -> None:
    config.nav.append({"Reference": [{name: f"reference/{name}.md"} for name in NAMES]})


def on_files(files: Any, config: Any) -> None:
    for name in NAMES:
        files.append(File.generated(config, f"reference/{name}.md", content=f"::: {name}"))
