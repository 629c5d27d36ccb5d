"""Where the runtime's C lies. No two files share a name, and they include each other by name alone, so that a
bundle can hold them in one folder."""

from pathlib import Path

FOLDER = Path(__file__).with_name("csrc")
FILES = {path.name: path for path in sorted(FOLDER.rglob("egru*.[ch]"))}
SOURCES = [path for path in FILES.values() if path.suffix == ".c"]
INCLUDE_FOLDERS = sorted({path.parent for path in FILES.values() if path.suffix == ".h"})
