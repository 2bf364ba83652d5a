"""The report's files, written afresh after every step."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.gpu_report.running import Result
from bench.gpu_report.targets import comparison

_EMULATED = (
    "**Emulated.** No GPU ran this. The tables are tiny, the peers ran on the CPU, and the times "
    "mean nothing."
)


class Report:
    def __init__(self, folder: Path, emulated: bool) -> None:
        self._folder, self._emulated = folder, emulated
        self.waiting: list[str] = []
        self._sections: dict[str, list[dict[str, Any]]] = {}
        self.failures: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def expect(self, names: list[str]) -> None:
        """These count as not run until they are added."""
        self.waiting += names

    def add(self, name: str, result: Result) -> None:
        print(f"{name}: {'FAILED' if result.failure else 'done'}", flush=True)
        self.waiting = [other for other in self.waiting if other != name]
        rows = self._sections.setdefault(result.section, [])
        rows += result.rows
        rows[:] = [row | comparison(row, rows, judged=not self._emulated) for row in rows]
        if result.failure:
            self.failures[name] = result.failure
        status = {"emulated": self._emulated, "failures": self.failures, "not run": self.waiting}
        self._write("report.json", json.dumps(status | self._sections, indent=1))
        self._write("report.md", self.text())

    def _write(self, name: str, text: str) -> None:
        draft = self._folder / f"{name}.part"
        draft.write_text(text)
        draft.replace(self._folder / name)

    def text(self) -> str:
        return self._markdown(self._sections, "; ".join(self.waiting))

    def summary(self) -> str:
        """What must be seen even if only the end of the output is."""
        return self._markdown(("peers", "goal", "checks"), f"{len(self.waiting)} steps")

    def _markdown(self, sections: Iterable[str], not_run: str) -> str:
        card = next(iter(self._sections.get("machine", ())), {}).get("card", "no GPU")
        parts = [f"# gpuboost on {card}", *[_EMULATED] * self._emulated]
        for name in sections:
            if rows := self._sections.get(name):
                parts.append(f"## {name}\n\n{_table(rows)}")
        parts += [f"## Failed: {name}\n\n```\n{why}\n```" for name, why in self.failures.items()]
        if self.waiting:
            parts.append(f"## Not run\n\n{not_run}")
        return "\n\n".join(parts) + "\n"


def _table(rows: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_shown(row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in (columns, ["-"] * len(columns), *cells))


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).replace("|", r"\|")
