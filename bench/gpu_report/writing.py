"""The report's files, written afresh after every step."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from bench.gpu_report.running import Result

_EMULATED = (
    "**Emulated.** No GPU ran this. The tables are tiny, XGBoost ran on the CPU, and the times "
    "mean nothing."
)


class Report:
    def __init__(self, folder: Path, emulated: bool, planned: list[str]) -> None:
        self._folder, self._emulated, self._waiting = folder, emulated, planned
        self._sections: dict[str, list[dict[str, Any]]] = {}
        self.failures: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, result: Result) -> None:
        print(f"{name}: {'FAILED' if result.failure else 'done'}", flush=True)
        self._waiting = [other for other in self._waiting if other != name]
        self._sections.setdefault(result.section, []).extend(result.rows)
        if result.failure:
            self.failures[name] = result.failure
        status = {"emulated": self._emulated, "failures": self.failures, "not run": self._waiting}
        self._write("report.json", json.dumps(status | self._sections, indent=1))
        self._write("report.md", self.text())

    def _write(self, name: str, text: str) -> None:
        draft = self._folder / f"{name}.part"
        draft.write_text(text)
        draft.replace(self._folder / name)

    def text(self) -> str:
        card = next(iter(self._sections.get("machine", ())), {}).get("card", "no GPU")
        parts = [f"# gpuboost on {card}", *[_EMULATED] * self._emulated]
        parts += [f"## {name}\n\n{_table(rows)}" for name, rows in self._sections.items() if rows]
        parts += [f"## Failed: {name}\n\n```\n{why}\n```" for name, why in self.failures.items()]
        if self._waiting:
            parts.append(f"## Not run\n\n{'; '.join(self._waiting)}")
        return "\n\n".join(parts) + "\n"


def _table(rows: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_shown(row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in (columns, ["-"] * len(columns), *cells))


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
