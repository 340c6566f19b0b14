"""The plots of a run, through matplotlib."""

from __future__ import annotations

import json
import textwrap
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from steptune.results import PHASES

if TYPE_CHECKING:
    from steptune.results import Run

UNITS = ["B", "KiB", "MiB", "GiB", "TiB"]
MAX_LAYER_LABELS = 30
MAX_NAME_LENGTH = 60
# Matplotlib's own font lacks Chinese, Japanese and Korean.
FALLBACK_FONTS = [
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
]


class Plots:
    """Each method draws on `ax`, or on a new figure, and returns the axes.

    A plot is of one workload and budget: by default the first workload, and its largest budget.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    def overview(self) -> Figure:
        """`pareto` on a figure that pyplot does not know, and so never shows a second time."""
        figure = Figure(figsize=(8, 3.8), layout="constrained")
        self.pareto(ax=figure.subplots())
        return figure

    def pareto(
        self, workload: str | None = None, budget_bytes: int | None = None, ax: Axes | None = None
    ) -> Axes:
        """Time against planned memory, with 95% intervals, the Pareto front and the budget."""
        trials = self._trials(workload, budget_bytes)
        ax = _begin(ax, "Time against memory", trials)
        timed = trials[trials.status == "ok"]
        if timed.empty:
            return _explain(ax, "No trial was timed.")
        by_sample = timed.batch.nunique() > 1  # Steps of different sizes do not compare.
        times = timed[["step_ms", "step_ms_low", "step_ms_high"]].astype(float)
        times = times.div(timed.batch.astype(float), axis=0) if by_sample else times
        unit, scale = _unit(timed.planned_peak_bytes.max())
        x, y = timed.planned_peak_bytes.astype(float) / scale, times.step_ms
        for label, marker, chosen in [
            ("timed, with 95% interval", "o", ~timed.excluded),
            ("lossy, and may not win", "x", timed.excluded),
        ]:
            if chosen.any():
                reach = np.abs([y - times.step_ms_low, times.step_ms_high - y])[:, chosen]
                style: dict[str, Any] = {"color": "0.55", "markersize": 4, "elinewidth": 1}
                ax.errorbar(x[chosen], y[chosen], reach, fmt=marker, label=label, **style)
        front = x[timed.pareto].sort_values().index
        ax.plot(x[front], y[front], "o-", drawstyle="steps-post", zorder=3, label="Pareto front")
        for best in timed.index[timed.best]:
            ax.plot(x[best], y[best], "*", markersize=16, zorder=4, label=f"best: trial {best}")
        budget = trials.budget_bytes.astype(float).iloc[0] / scale
        if budget <= 2 * x.max():  # A far one would squeeze the trials into a corner.
            ax.axvline(budget, color="C3", linestyle="--", label="budget")
        ax.set_xlabel(f"planned peak ({unit})")
        ax.set_ylabel("ms a sample" if by_sample else "ms a step")
        return _legend(ax)

    def phases(
        self,
        workload: str | None = None,
        budget_bytes: int | None = None,
        ax: Axes | None = None,
        top: int = 10,
    ) -> Axes:
        """The median time of each phase, for the `top` best trials."""
        trials = self._trials(workload, budget_bytes)
        timed = trials.assign(pace=trials.step_ms / trials.batch)[trials.status == "ok"]
        shown = timed.sort_values(["best", "pace"], ascending=[False, True]).head(top)
        ax = _begin(ax, "Time per phase", trials, rows=len(shown))
        if shown.empty:
            return _explain(ax, "No trial was timed.")
        rows, left = np.arange(len(shown)), np.zeros(len(shown))
        for phase in PHASES:
            ms = shown[phase].fillna(0).to_numpy()
            ax.barh(rows, ms, left=left, label=phase.removesuffix("_ms"))
            left = left + ms
        knobs = _knobs(shown)
        names = [
            " ".join([f"{trial}:", *(f"{knob}={value}" for knob, value in values.items())])
            for trial, values in knobs.loc[:, knobs.nunique() > 1].iterrows()
        ]
        _name_rows(ax, rows, [textwrap.fill(name, 56, max_lines=3) for name in names], size=7)
        ax.set_xlabel("ms a step")
        return _legend(ax)

    def knobs(
        self, workload: str | None = None, budget_bytes: int | None = None, ax: Axes | None = None
    ) -> Axes:
        """Each knob's median effect on time and memory, over trials that differ in nothing else."""
        trials = self._trials(workload, budget_bytes)
        effects = _effects(trials, self._run.trials)
        ax = _begin(ax, "Effect of each knob", trials, rows=len(effects))
        if effects.empty:
            return _explain(ax, "No two trials differ in just one knob.")
        rows = np.arange(len(effects))
        for shift, column in [(-0.2, "time"), (0.2, "planned peak")]:
            percent = 100 * (effects[column] - 1)
            bars = ax.barh(rows + shift, percent.fillna(0), 0.4, label=column)
            labels = ["not measured" if np.isnan(p) else f"{p:+.1f}%" for p in percent]
            ax.bar_label(bars, labels, padding=3, fontsize=7)
        ax.axvline(0, color="0.3", linewidth=0.8)
        ax.use_sticky_edges = False
        ax.margins(x=0.2)
        _name_rows(ax, rows, list(effects.index))
        ax.set_xlabel("change (%)")
        return _legend(ax)

    def memory(
        self,
        workload: str | None = None,
        budget_bytes: int | None = None,
        ax: Axes | None = None,
        trial: int | None = None,
    ) -> Axes:
        """What the best plan, or that of `trial`, holds in memory over a step, by kind."""
        if trial is None:
            trials = self._trials(workload, budget_bytes)
            chosen = trials[trials.best]
        else:
            trials = chosen = self._run.trials.loc[[trial]]
        if chosen.empty:
            return _explain(_begin(ax, "Memory over a step", trials), "No plan won.")
        ax = _begin(ax, f"Planned memory over a step of trial {chosen.index[0]}", trials)
        try:
            profile = self._run.plan(chosen.index[0])["memory_profile"]
        except KeyError:
            return _explain(ax, "This trial has no plan with a memory profile.")
        phases = profile["phases"]
        edges = np.linspace(0, profile["calls"], len(phases) + 1)
        kinds = {k: np.broadcast_to(v, len(phases)) for k, v in profile["bytes_by_kind"].items()}
        unit, scale = _unit(chosen.planned_peak_bytes.iloc[0])
        below = np.zeros(len(phases))
        for number, (kind, held) in enumerate(kinds.items()):
            if held.any():
                above, label = below + held / scale, _literal(kind.replace("_", " "))
                ax.stairs(above, edges, baseline=below, fill=True, color=f"C{number}", label=label)
                below = above
        peak = chosen.planned_peak_bytes.iloc[0] / scale
        ax.axhline(peak, color="0.3", linestyle="--", label="planned peak")
        # Updates may also come during the backward pass; the phase is those after it.
        starts = {"backward": phases.find("b"), "optimizer": len(phases.rstrip("o"))}
        for name, start in starts.items():
            if 0 < start < len(phases):
                ax.axvline(edges[start], color="0.3", linewidth=0.6)
                ax.text(edges[start], 1.28 * peak, name, rotation=90, ha="right", va="top", size=7)
        ax.set(xlim=(0, edges[-1]), ylim=(0, 1.3 * peak), xlabel="kernel call", ylabel=unit)
        return _legend(ax)

    def gradient_flow(self, workload: str | None = None, ax: Axes | None = None) -> Axes:
        """Each layer's gradient norms: the median of the probed steps, and their range."""
        trials = self._trials(workload, None)
        flow = self._run.gradient_flow
        flow = flow[flow.workload.isin(trials.workload.head(1))]
        layers = flow.groupby("position")
        rows = min(len(layers), MAX_LAYER_LABELS)
        ax = _begin(ax, "Gradient flow", trials, rows=rows // 2, with_budget=False)
        if flow.empty:
            return _explain(ax, "No gradient flow was stored.")
        undrawn = set()
        for column, label in [
            ("layer_gradient_norms", "of the weights"),
            ("output_gradient_norms", "at the output"),
        ]:
            drawable = np.isfinite(flow[column]) & (flow[column] > 0)
            undrawn |= set(flow.position[(flow[column] == 0) | ~np.isfinite(flow[column])])
            norms = flow[column].where(drawable).groupby(flow.position)
            middle = norms.median()
            ax.plot(middle, middle.index, "o-", markersize=3, label=label)
            ax.fill_betweenx(middle.index, norms.min(), norms.max(), alpha=0.2)
            if drawable.any():
                ax.set_xscale("log")
        if undrawn:
            edge = ax.get_yaxis_transform()
            label = "zero, or not finite"
            ax.plot([0.02] * len(undrawn), sorted(undrawn), "xC3", transform=edge, label=label)
        names = layers.layer.first().iloc[:: -(-len(layers) // MAX_LAYER_LABELS)]
        _name_rows(ax, names.index, [_shorten(name) for name in names])
        ax.set_xlabel("norm of the gradient")
        return _legend(ax)

    def _trials(self, workload: str | None, budget_bytes: int | None) -> pd.DataFrame:
        trials = self._run.trials
        if trials.empty:
            return trials
        trials = _narrow(trials, "workload", workload, trials.workload.iloc[0])
        return _narrow(trials, "budget_bytes", budget_bytes, trials.budget_bytes.max())


def _narrow(trials: pd.DataFrame, column: str, value: object, default: object) -> pd.DataFrame:
    kept = trials[trials[column].isin([default if value is None else value])]
    if kept.empty:
        known = trials[column].unique().tolist()
        raise ValueError(f"no trial has {column} {value!r}; the choices are {known}")
    return kept


def _knobs(trials: pd.DataFrame) -> pd.DataFrame:
    """Each trial's knobs and batch, spelt as on the command line."""
    candidates = [json.loads(candidate) for candidate in trials.candidate]
    names = dict.fromkeys(name for candidate in candidates for name in candidate)
    # A candidate leaves out an outside runner's knob that is off.
    columns = {
        name: [json.dumps(candidate.get(name, "off")).strip('"') for candidate in candidates]
        for name in names
    }
    return pd.DataFrame(columns, index=trials.index).assign(batch=trials.batch.astype(str))


def _effects(trials: pd.DataFrame, everything: pd.DataFrame) -> pd.DataFrame:
    """For each value of a knob, the median ratios to its first value that was timed."""
    timed = everything.step_ms.where(everything.status == "ok")
    # A duplicate is the same program as its twin, so it takes the same time.
    ms = timed[trials.index].fillna(trials.duplicate_of.astype(float).map(timed))
    figures = pd.DataFrame({"time": ms, "planned peak": trials.planned_peak_bytes.astype(float)})
    knobs, effects = _knobs(trials), {}
    for knob in knobs.columns[knobs.nunique() > 1]:
        others = knobs.assign(**{knob: ""}).groupby(list(knobs.columns)).ngroup()
        medians = figures.groupby([knobs[knob], others]).median()
        untimed = ms.isna().groupby(knobs[knob], sort=False).all()
        first, *rest = untimed.sort_values(kind="stable").index
        for value in rest:
            ratios = (medians.loc[value] / medians.loc[first]).median()
            if ratios.notna().any():
                effects[f"{knob}: {first} → {value}"] = ratios
    return pd.DataFrame(effects).T


def _unit(most_bytes: float) -> tuple[str, int]:
    power = min(int(np.log2(max(most_bytes, 1)) // 10), len(UNITS) - 1)
    return UNITS[power], 1024**power


def _shorten(name: str) -> str:
    return name if len(name) <= MAX_NAME_LENGTH else "…" + name[1 - MAX_NAME_LENGTH :]


def _literal(text: str) -> str:
    """Between dollars, matplotlib would see a formula; and no SVG may hold a control character."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text).replace("$", r"\$")


def _style_of_names() -> dict[str, Any]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    families = [*plt.rcParams["font.family"], *(f for f in FALLBACK_FONTS if f in installed)]
    return {"fontfamily": families, "usetex": False, "parse_math": True}


def _begin(
    ax: Axes | None, title: str, trials: pd.DataFrame, rows: int = 0, with_budget: bool = True
) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(9, max(4.2, 1.4 + 0.4 * rows)), layout="constrained")
    if not trials.empty:
        title += f"\n{_shorten(trials.workload.iloc[0])}"
        if with_budget and pd.notna(budget := trials.budget_bytes.iloc[0]):
            unit, scale = _unit(budget)
            title += f", budget {budget / scale:.4g} {unit}"
    ax.set_title(_literal(title), size=10, **_style_of_names())
    ax.spines[["top", "right"]].set_visible(False)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return ax


def _name_rows(ax: Axes, rows: Any, names: list[str], size: int = 8) -> None:
    ax.set_yticks(rows, [_literal(name) for name in names], size=size, **_style_of_names())
    ax.yaxis.set_inverted(True)


def _legend(ax: Axes) -> Axes:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return ax


def _explain(ax: Axes, why: str) -> Axes:
    ax.text(0.5, 0.5, why, ha="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax
