"""The loop itself, through the same functions as the commands."""

import csv
import json
import statistics
from dataclasses import replace

import real
import starved
from jobs import FITTED, LEFT_OUT, MODELS

from ridgeline._api.calibrate import calibrate
from ridgeline._api.measure import measure
from ridgeline._api.validate import validate
from ridgeline._base import show
from ridgeline._spec.machine_file import machine_file_text, read_machine_file

MOST_BEFORE, MOST_AFTER = 0.25, 0.10
FIGURES = {  # the name, and what turns the column into its unit
    "step_s": ("step, ms", 1e3),
    "ttft_ms": ("prefill, ms", 1),
    "tpot_ms": ("decode, ms a token", 1),
    "peak_memory_gib": ("peak memory, MiB", 1024),
}


def measure_machine(hardware):
    """Returns how many processes have cores of their own. Each counts as one accelerator."""
    found = measure(out=hardware)
    processes = max(found.host.cores // found.compute.compute_units, 1)
    hardware.write_text(machine_file_text(replace(read_machine_file(hardware), count=processes)), encoding="utf-8")
    print(f"{found.host.cpu}, {show.plural(found.compute.compute_units, 'thread')}, torch {found.versions['torch']}")
    return processes


def write_tables(stem, jobs, hardware, measured):
    """One table of training runs and one of serving runs."""
    for kind, generates in (("training", False), ("serving", True)):
        rows = [job.row(hardware) | measured.get(job, {}) for job in jobs if job.generates == generates]
        path = stem.with_name(f"{stem.name}-{kind}.csv")
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)
        yield path


def predict(tables, models, calibration=None):
    results = (validate(table, models=models, calibration=calibration) for table in tables)
    return {row["id"]: row["predicted"] for result in results for row in result.rows}


def run_all(jobs, rounds):
    runs = [{job: real.run(job) for job in jobs} for _ in range(rounds)]
    return {job: {name: statistics.median(run[job][name] for run in runs) for name in runs[0][job]} for job in jobs}


def median_error(jobs, columns, predicted, measured):
    pairs = ((job, column) for job in jobs for column in columns if column in measured[job])
    return statistics.median(abs(predicted[job.name][column] / measured[job][column] - 1) for job, column in pairs)


def print_figure(column, fitted, left_out, measured, before, after):
    title, scale = FIGURES[column]
    print(f"\n{title:32}{'measured':>9}{'before':>15}{'after':>15}")
    for job in (job for job in (*left_out, *fitted) if column in measured[job]):
        real_value = measured[job][column]
        values = (predicted[job.name][column] for predicted in (before, after))
        cells = "".join(f"{show.number(scale * value):>9}{value / real_value - 1:>+6.0%}" for value in values)
        print(f"{job.name:32}{show.number(scale * real_value):>9}{cells}{'  fitted' * (job in fitted)}")
    errors = (median_error(left_out, [column], predicted, measured) for predicted in (before, after))
    print(f"{'median, jobs left out':41}" + "".join(f"{error:>15.1%}" for error in errors))


def close_the_loop(folder, rounds):
    hardware, models, calibration = folder / "machine.toml", folder / "models", folder / "calibration.toml"
    models.mkdir(parents=True, exist_ok=True)
    for name, config in MODELS.items():
        (models / f"{name}.json").write_text(json.dumps(config))
    processes = measure_machine(hardware)
    fitted, left_out = ([job for job in jobs if job.processes <= processes] for jobs in (FITTED, LEFT_OUT))
    jobs = fitted + left_out
    questions = list(write_tables(folder / "questions", jobs, hardware, {}))
    before = predict(questions, models)

    measured = run_all(jobs, rounds)
    list(write_tables(folder / "left-out", left_out, hardware, measured))
    calibrate(list(write_tables(folder / "fitted", fitted, hardware, measured)), models=models, out=calibration)
    after = predict(questions, models, calibration)
    for column in FIGURES:
        print_figure(column, fitted, left_out, measured, before, after)

    print()
    outcomes = list(starved.outcomes(folder, hardware, models)) if processes > 1 else []
    for found in outcomes:
        planned = f"plan says {found.bottleneck} and {show.duration(found.planned_step_s)} a step"
        print(f"{found.photos}: {planned}; it took {show.duration(found.step_s)}; diagnose says {found.verdict}")
    if not outcomes:
        print("The parallel jobs and the starved job were skipped: they need cores for two processes.")

    times = [column for column in FIGURES if column != "peak_memory_gib"]
    unaided = median_error(jobs, times, before, measured)
    first, second = (median_error(left_out, times, predicted, measured) for predicted in (before, after))
    print(f"\nMedian error on times: {unaided:.1%} on all jobs before calibration.")
    print(f"On the jobs left out: {first:.1%} before, {second:.1%} after.")
    return unaided <= MOST_BEFORE and second <= MOST_AFTER and all(found.agrees for found in outcomes)
