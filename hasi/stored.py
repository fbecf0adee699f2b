"""Reads the files that outlive a release: checks each one's format and version, and migrates old ones."""

import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hasi.errors import InputError

Stored = dict[str, Any]

# What parsing raises for a file that is cut short, edited or of another kind.
DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, EOFError, RuntimeError),
    *(SyntaxError, struct.error, zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


@dataclass(frozen=True)
class Format:
    name: str
    noun: str  # what messages call such a file
    migrations: tuple[Callable[[Stored], Stored], ...] = ()  # from version 1 to 2, from 2 to 3, and so on

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    @property
    def header(self) -> Stored:
        return {"format": self.name, "version": self.version}

    def upgrade(self, stored: Any) -> Stored:
        """Returns a parsed file's content as this release would have written it. Call it while `reading`."""
        if not isinstance(stored, dict) or stored.get("format") != self.name:
            raise ValueError(f"it is not in the format {self.name}")
        if type(version := stored["version"]) is not int or not 1 <= version <= self.version:
            raise ValueError(f"it has version {version!r}, and this release reads up to {self.version}")
        for migrate in self.migrations[version - 1 :]:
            stored = migrate(stored)
        return stored | self.header

    @contextmanager
    def reading(self, source: object) -> Iterator[None]:
        """Turns whatever a damaged file raises in the block into one message."""
        try:
            yield
        except KeyError as error:
            raise InputError(f"{source} is not a usable {self.noun}: it has no {error} entry") from error
        except (InputError, *DAMAGE) as error:
            raise InputError(f"{source} is not a usable {self.noun}: {error}") from error
