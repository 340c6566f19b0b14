"""`steptune report`, read in a browser as a user would."""

import contextlib
import json
import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from browser import Browser
from helpers import FORMAT_1, only
from made_up_results import UNTIMED, baseline, store, trial, winner

MODEL = "gpt:layers=4,width=16,heads=2,seq=32,batch=2,vocab=32"
HOSTILE = '=</script><!--<img src=x> "it\'s" $(false) @data@ 模型'


def check_a_real_run(show, steptune, tmp_path):
    knobs = (*only(checkpoint="none,block"), "--search", "exhaustive", "--steps", 3)
    name = HOSTILE.replace("/", "") + ".h5"
    assert "steptune report " in steptune("tune", MODEL, *knobs, "-o", name).expect().stderr
    (best,) = steptune("show", name, "--json").json()["best"]
    page = show(name, width=375, scheme="dark")
    assert page.texts("h2") == [
        *("Time against memory", "Time per phase", "Memory over a step"),
        *("The effect of each knob", "Gradient flow by layer", "All trials", "About this run"),
    ]
    assert len(page.texts(".chart svg")) == 3
    assert len(page.texts("#memory tbody tr")) == 8
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 27)"
    (command,) = page.texts("#answer pre")
    path = f"{steptune.program.parent}:{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}}
    replay = subprocess.check_output(["bash", "-ec", command + " --steps 1 --json"], **options)
    assert json.loads(replay)["candidate"] == best["candidate"]
    flops = best["tflops_per_second"] * 1e9 * best["step_ms"]
    assert flops == pytest.approx(json.loads(replay)["flops"])


def check_the_answer_and_the_knobs(show, steptune, tmp_path):
    unfused = trial(30, 80, {"operator_fusion": False})
    baselines = [
        baseline("plain", 80, (1.33, 1.3, 1.4)),
        baseline("more_memory", 120, (0.8, 0.7, 0.9), description=HOSTILE),
    ]
    page = show(store(tmp_path / "timed.h5", [trial(20, 80), winner(15, 40), unfused], baselines))
    (answer,) = steptune("show", "timed.h5", "--json").json()["answers"]
    assert page.texts("h1, #answer .lead") == answer["sentences"]
    assert page.texts("h1") == ["The fastest plan that fits: recomputes every block (trial 1)."]
    assert HOSTILE in page.texts("#answer .lead")[-1]
    assert "1.33\u00d7 1.30\u20131.40" in page.evaluate(
        "document.querySelector('#baselines').textContent"
    )
    assert page.texts("img") == []
    assert page.texts("#knobs .change b") == ["\u221225%", "\u221250%", "+50%", "0%"]
    assert len(page.texts("#budget, #pareto, #error-bars")) == 3
    assert "does not record its memory" in page.texts("#memory")[0]

    unreached = json.dumps({"workloads": [{"name": "later", "budget_bytes": [1024]}]})
    page = show(store(tmp_path / "cut.h5", [winner(15, 40)], cut_short=1, settings=unreached))
    assert "time limit" in page.texts("#answer .lead")[0]
    assert "not measured" in page.texts("#choices td")
    choose(page, 0)
    assert page.texts("h1")[0].startswith("Not measured")
    assert page.texts("#answer pre")[-1].endswith("cut.h5 --resume")
    assert page.texts(".fault") == []


def choose(page, group):
    page.evaluate(f"""new Promise(done => {{
        addEventListener("hashchange", () => done());
        document.querySelectorAll("#choices a")[{group}].click();
    }})""")


def check_each_rank(show, tmp_path):
    ran = {"ranks": 2, "attempt": 0}
    path = store(tmp_path / "group.h5", [trial(20, 80, **ran), winner(15, 40, **ran)])
    samples = {"trial": [0, 0, 1, 1, 1, 1], "rank": [0, 1] * 3}
    samples |= {f"{phase}_ms": [5.0] * 6 for phase in ("forward", "backward", "optimizer")}
    samples["communication_ms"] = [7.0, 8.0, 1.0, 4.0, 3.0, 6.0]
    samples["measured_peak_bytes"] = np.array([80, 70, 40, 30, 39, 31]) * 2**20
    with h5py.File(path, "r+") as file:
        del file["samples"], file["ranks"]
        file["ranks/rank"], file["ranks/attempt"] = [0, 1], [0, 0]
        file["ranks/host"] = ["first", HOSTILE]
        for name, values in samples.items():
            file[f"samples/{name}"] = values
    page = show(path, width=375)
    assert page.texts("#ranks td:nth-child(2)") == ["first", HOSTILE]
    assert page.texts("#ranks td:nth-child(n+7)") == ["2.00 ms", "40.0 MiB", "5.00 ms", "31.0 MiB"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    menu = "document.querySelector('#ranks select')"
    page.evaluate(f"{menu}.selectedIndex = 1, {menu}.dispatchEvent(new Event('change'))")
    assert page.texts("#ranks td:last-child") == ["80.0 MiB", "70.0 MiB"]


def check_the_utilisation(show, steptune, tmp_path):
    def rated(name, rate, share):
        return store(tmp_path / name, [winner(15, 40, tflops_per_second=rate, share_of_peak=share)])

    page = show(rated("card.h5", 412.3, 0.4167))
    assert "at 412 TFLOP/s (41.7% of the card's peak)" in page.texts("#answer .lead")[0]
    assert {"412 TFLOP/s", "41.7%"} < set(page.texts("#trials td"))
    shown = " ".join(steptune("show", "card.h5").expect().stdout.split())
    assert "at 412 TFLOP/s (41.7% of the card's peak)." in shown

    page = show(rated("cpu.h5", 0.086, np.nan))
    assert page.texts("#answer .lead")[0].endswith("at 86.0 GFLOP/s.")
    assert "Of peak" not in page.texts("#trials th")

    assert "FLOP" not in show(FORMAT_1 / "run.h5").texts("#answer")[0]
    assert "FLOP" not in steptune("show", FORMAT_1 / "run.h5").expect().stdout


def check_failures_and_hostile_names(show, tmp_path):
    failed = trial(0, 50, status="crashed", message=HOSTILE, workload=HOSTILE, **UNTIMED)
    path = store(tmp_path / "failed.h5", [failed, failed], complete=0)
    with h5py.File(path, "r+") as file:
        file["ranks/host"][0] = HOSTILE
        file["gradient_flow/w/layer"] = [HOSTILE]
        file["gradient_flow/w"].attrs["workload"] = HOSTILE
        file["gradient_flow/w/layer_correlations"] = np.zeros(0)
        for name in ("layer_gradient_norms", "output_gradient_norms"):
            file[f"gradient_flow/w/{name}"] = [[np.nan]]
        for name in ("vanishing_gradient_score", "exploding_gradient_score"):
            file[f"gradient_flow/w/{name}"] = [np.inf]
    page = show(path)
    assert page.texts("h1")[0].startswith("Not measured: this run is unfinished")
    assert HOSTILE in page.texts("#answer .lead")[-1]
    assert page.texts("#answer td") == ["2", "crashed", HOSTILE]
    for place in ("#subject", "#trials tbody", "#flow tbody", "#about"):
        assert HOSTILE in page.texts(place)[0]
    assert page.texts("img") == []
    assert "so far" in show(FORMAT_1 / "stopped.h5.journal").texts("h1")[0]


def check_many_trials_and_another_runner(show, tmp_path):
    many = [trial(20 + i / 100, 50 + i % 40, {"solver_seed": i}) for i in range(9998)]
    trials = [winner(15, 40), *many, winner(7, 9, workload="other")]
    page = show(store(tmp_path / "many.h5", trials, settings='{"runner": "pytorch"}'))
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    assert page.texts("#answer pre")[1].endswith("--to pytorch --trial 0 > plan.json")
    assert "steptune.torch.apply" in page.texts("#answer pre")[0]
    for first in ("9999", "9998"):  # By the time of a step: the quickest, then the slowest.
        page.press_enter_on("#trials th:nth-child(6) button")
        assert page.texts("#trials td")[0] == first
    choose(page, 1)
    assert "7.00 ms" in page.texts("#answer .lead")[0]


def test_the_page_in_a_browser(steptune, tmp_path):
    """One test, since starting the browser takes longer than any of the checks."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")

    def show(results, **view):
        output = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        steptune("report", results, "-o", output).expect()
        page.open(output, **view)
        requests = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
        assert requests == [output.as_uri()]
        assert page.texts(".fault") == []
        return page

    with contextlib.closing(Browser(chromium, tmp_path / "profile")) as page:
        check_a_real_run(show, steptune, tmp_path)
        check_the_answer_and_the_knobs(show, steptune, tmp_path)
        check_each_rank(show, tmp_path)
        check_the_utilisation(show, steptune, tmp_path)
        check_failures_and_hostile_names(show, tmp_path)
        check_many_trials_and_another_runner(show, tmp_path)


def test_a_plan_file_has_its_memory_over_a_step(steptune, tmp_path):
    summary = steptune("plan", MODEL, "-o", "plan.json", "--json").json()
    profile = json.loads((tmp_path / "plan.json").read_text())["memory_profile"]
    assert profile["calls"] > len(profile["phases"]) == 96
    assert profile["phases"][0] + profile["phases"][-1] == "fo"
    series = {kind: np.broadcast_to(size, 96) for kind, size in profile["bytes_by_kind"].items()}
    peak = np.argmax(sum(series.values()))
    assert {kind: sizes[peak] for kind, sizes in series.items()} == summary["peak_bytes_by_kind"]
    sizes = [tensor["bytes"] for tensor in profile["largest"]]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] >= 4 * 2 * 32 * 64  # The MLP's hidden activations.


def test_a_bad_file_gives_no_page(steptune, tmp_path):
    h5py.File(tmp_path / "foreign.h5", "w").close()
    (tmp_path / "cut.h5").write_bytes((FORMAT_1 / "run.h5").read_bytes()[:5000])
    store(tmp_path / "newer.h5", [winner(1, 1)], format_version=2)
    for name in ("foreign.h5", "cut.h5", "newer.h5"):
        refusal = steptune("report", name, "-o", "page.html").expect(2).stderr
        assert name in refusal
        assert refusal == steptune("show", name).stderr
    assert not (tmp_path / "page.html").exists()


def test_the_results_are_never_overwritten(steptune, tmp_path):
    before = store(tmp_path / "run.h5", [winner(1, 1)]).read_bytes()
    (tmp_path / "link.html").symlink_to("run.h5")
    for output in ("run.h5", "link.html", "run.h5.journal"):
        assert "the results are" in steptune("report", "run.h5", "-o", output).expect(2).stderr
    assert (tmp_path / "run.h5").read_bytes() == before
