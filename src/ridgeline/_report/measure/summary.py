"""What `measure` says."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._measure import review
from ridgeline._measure.compute import Compute
from ridgeline._measure.loader import STAGES, Loader
from ridgeline._measure.network import Network
from ridgeline._measure.storage import Storage
from ridgeline._measure.survey import Survey
from ridgeline._measure.sustained import Sustained
from ridgeline._measure.timing import Repeats
from ridgeline._report.render.document import Block, Bullets, Code, Document, Facts, Paragraph, Section, Table
from ridgeline._report.render.text_roofline import text_roofline

_Format = Callable[[float | None], str]
_FORMATS: dict[str, _Format] = {
    "bytes_per_s": show.bandwidth,
    "flops_per_s": show.flops,
    "s": show.duration,
    "per_s": lambda rate: f"{show.number(rate)}/s",
}
_BYPASS = {
    True: "Cold reads bypassed the page cache, as the kernel's counters confirm.",
    False: "The cache could not be bypassed.",
    None: "Cold reads asked to bypass the page cache, which could not be confirmed.",
}


def device_name(compute: Compute) -> str:
    return f"CPU ({compute.device})" if compute.backend == "cpu" else compute.device


def network_ranks(network: Network) -> str:
    return f"{network.ranks} {'GPUs' if network.backend == 'nccl' else 'CPU processes'}"


def _repeats(spread: Repeats) -> str:
    return f"-{1 - spread.low / spread.median:.0%} +{spread.high / spread.median - 1:.0%}"


def _figures(survey: Survey, probe: str) -> Table:
    figures = [figure for figure in review.figures(survey) if figure.probe == probe]
    rows = [[f.label, _FORMATS[f.unit](f.spread.median), _repeats(f.spread)] for f in figures]
    if not any(figure.rated for figure in figures):
        return Table(["", "median", "repeats"], rows)
    for row, f in zip(rows, figures, strict=True):
        row += [_FORMATS[f.unit](f.rated), show.percent(f.spread.median / f.rated)] if f.rated else ["-", "-"]
    return Table(["", "median", "repeats", "rated", "reached"], rows)


def _storage(survey: Survey, storage: Storage) -> Section:
    kinds = {"large": storage.large_files, "small": storage.small_files}
    read = {kind: reads for kind, reads in kinds.items() if reads}
    files = [f"{show.plural(r.files, f'{kind} file')} of {show.size(r.mean_file_bytes)}" for kind, r in read.items()]
    bypassed = {reads.cache_bypassed for reads in read.values()}
    bypass = _BYPASS[bypassed.pop() if len(bypassed) == 1 else None]
    note = f"{storage.readers} readers, on {show.listing(files)}. {bypass}"
    if storage.write_folder != storage.read_folder:
        note += f" The checkpoint went to {storage.write_folder}, which --scratch changes."
    kind = f" ({storage.file_system})" if storage.file_system else ""
    return Section(f"Storage: {storage.read_folder}{kind}", [_figures(survey, "storage"), Paragraph(note)])


def _loader(loader: Loader) -> Section:
    small, large = loader.stages
    rows = []
    for stage in STAGES:
        times = small.time_s(stage), large.time_s(stage)
        cells = [cell for time_s in times for cell in (show.duration(time_s.median), _repeats(time_s))]
        rows.append([stage, *cells, f"{times[1].median / times[0].median:.1f}x"])
    sizes = [cell for size in loader.stages for cell in (show.size(size.record_bytes), "repeats")]
    blocks: list[Block] = [
        Table(["one record", *sizes, "growth"], rows),
        Paragraph(f"Larger records add the most time to the {loader.grows_most} stage."),
    ]
    if jpegs := loader.jpegs:
        rates = []
        for rate in jpegs.rates:
            total, each = show.number(rate.images_per_s.median), show.number(rate.images_per_core_per_s)
            rates.append([str(rate.workers), total, _repeats(rate.images_per_s), each])
        origin = f"JPEGs from {jpegs.folder}" if jpegs.folder else "Generated JPEGs"
        blocks += [
            Table(["workers", "JPEGs/s", "repeats", "each core"], rates),
            Paragraph(
                f"{origin}, of {show.size(jpegs.mean_file_bytes)}, "
                f"cropped to {jpegs.crop_pixels} x {jpegs.crop_pixels} by a DataLoader."
            ),
        ]
    return Section("Loader, on the CPU", blocks)


def _compute(survey: Survey, compute: Compute, roofline: Block | None) -> Section:
    rates: dict[int, dict[str, str]] = {}
    for product in compute.products:
        rates.setdefault(product.rows, {})[product.precision] = show.prefixed(product.flops_per_s.median)
    shapes = [[show.number(rows), *(rates[rows].get(p, "-") for p in compute.flops_per_s)] for rows in sorted(rates)]
    width = compute.products[0].width
    ridges = [f"{show.number(ridge)} in {precision}" for precision, ridge in compute.ridges_flops_per_byte.items()]
    threads = f", on {show.plural(compute.compute_units or 1, 'thread')}" if compute.backend == "cpu" else ""
    return Section(
        f"Compute: {device_name(compute)}, through {compute.library}{threads}",
        [
            _figures(survey, "compute"),
            Paragraph(f"FLOP/s of a linear layer with {width} x {width} weights, by rows of input:"),
            Table(["rows", *compute.flops_per_s], shapes),
            roofline or Code(text_roofline(compute)),
            Paragraph(f"Memory limits work with fewer FLOPs a byte than {show.listing(ridges)}."),
        ],
    )


def _sustained(sustained: Sustained) -> Section:
    watched: list[tuple[str, Repeats | None, _Format]] = [
        (f"{sustained.precision} products", sustained.flops_per_s, show.flops),
        ("clock", sustained.clock_hz, lambda hz: f"{show.number((hz or 0) / 1e6)} MHz"),
        ("power", sustained.power_w, show.power),
        ("temperature", sustained.temperature_c, lambda celsius: f"{show.number(celsius)} C"),
    ]
    pairs = [(name, f"{form(s.median)} ({form(s.low)} to {form(s.high)})") for name, s, form in watched if s]
    if sustained.power_limit_w:
        pairs.append(("power limit", show.power(sustained.power_limit_w)))
    reasons = [f"{code} {show.percent(share)}" for code, share in (sustained.throttled or {}).items()]
    drift = "slower" if sustained.slowdown > 0 else "faster"
    pairs += [
        ("drift", f"{show.percent(abs(sustained.slowdown))} {drift} by the end"),
        ("jitter", f"p95 is {show.percent(sustained.jitter)} over the median"),
        ("throttling", "unknown without NVML" if sustained.throttled is None else ", ".join(reasons) or "none"),
    ]
    return Section(f"Sustained for {show.duration(sustained.duration_s)}", [Facts(pairs)])


def _network(network: Network, chart: Block | None) -> Section:
    fits = network.collectives
    rows = [
        [name, show.duration(fit.latency_s), show.bandwidth(fit.bus_bytes_per_s), show.percent(fit.fit_error)]
        for name, fit in fits.items()
    ]
    timings = fits["all_reduce"].timings
    sizes = f"Fitted on sizes from {show.size(timings[0].size_bytes)} to {show.size(timings[-1].size_bytes)}."
    blocks: list[Block | None] = [Table(["", "latency", "bus bandwidth", "fit error"], rows), Paragraph(sizes), chart]
    title = f"Network: {network_ranks(network)} on {show.plural(network.nodes, 'node')}, through {network.backend}"
    return Section(title, [block for block in blocks if block])


def _verdict(survey: Survey) -> str:
    parts = []
    if compute := survey.compute:
        rate = show.flops(compute.flops_per_s[compute.main_precision].median)
        parts.append(f"computes {rate} in {compute.main_precision} on its {device_name(compute)}")
    if survey.storage and (reads := survey.storage.large_files or survey.storage.small_files):
        parts.append(f"reads {show.bandwidth(reads.cold_bytes_per_s.median)}")
    if survey.loader and survey.loader.jpegs:
        parts.append(f"decodes {show.number(survey.loader.jpegs.images_per_core_per_s)} JPEGs a second on a core")
    elif survey.loader:
        parts.append(f"spends most of a larger record's extra time in the {survey.loader.grows_most} stage")
    if network := survey.network:
        rate = show.bandwidth(network.collectives["all_reduce"].bus_bytes_per_s)
        parts.append(f"all-reduces at {rate} between {network_ranks(network)}")
    return f"This machine {show.listing(parts or ['was not measured'])}."


def _next_steps(survey: Survey, out: Path | None) -> Sequence[Block]:
    advice = list(review.advice(survey))
    if out is None:
        return [Bullets([*advice, "Add --out machine.toml to plan on these figures with --on machine.toml."])]
    return [Bullets([*advice, f"Plan on {out}, which every command takes with --on:"]), Code(review.next_command(out))]


def measure_document(
    survey: Survey, out: Path | None, roofline: Block | None = None, collectives: Block | None = None
) -> Document:
    host, compute = survey.host, survey.compute
    machine = f"{host.cpu}, {show.plural(host.cores, 'usable core')}, {show.gib(host.memory_bytes)}"
    software = ", ".join(f"{name} {version}" for name, version in survey.versions.items())
    sections = [
        survey.storage and _storage(survey, survey.storage),
        survey.loader and _loader(survey.loader),
        compute and _compute(survey, compute, roofline),
        compute and compute.sustained and _sustained(compute.sustained),
        survey.network and _network(survey.network, collectives),
        Section("What to do", _next_steps(survey, out)),
        Section("Measured on", [Facts([("host", machine), ("software", software)])]),
    ]
    return Document(_verdict(survey), [section for section in sections if section], survey.warnings)
