"""How far ahead of each peer gpuboost should be, and whether it is."""

from __future__ import annotations

from typing import Any

# The least that a peer's figure should be, as a multiple of gpuboost's.
TARGETS = {("xgboost", "s"): 3, ("bonsai", "s"): 1, ("xgboost", "MB"): 1}
_CASE = "table", "depth", "trees", "from"


def comparison(row: dict[str, Any], others: list[dict[str, Any]], judged: bool) -> dict[str, Any]:
    """A peer's figure over gpuboost's for the same case, if `others` have one, and the verdict."""
    if row.get("library", "gpuboost") == "gpuboost":
        return {}
    unit = "s" if "s" in row else "MB"
    for ours in others:
        same_case = all(ours.get(key) == row.get(key) for key in _CASE)
        if same_case and ours["library"] == "gpuboost" and ours[unit]:
            ratio, target = row[unit] / ours[unit], TARGETS.get((row["library"], unit))
            if target is None or not judged:
                return {"ratio": ratio}
            verdict = "met" if ratio >= target else "missed"
            return {"ratio": ratio, "target": target, "verdict": verdict}
    return {}
