// The sections of the page, other than the calls.

const FIRST_SUSPECTS = 12;
/** Red is kept for failures. */
const HUES = [217, 165, 275, 38, 192, 100, 315, 245];
const CURVES = HUES.length;
function excerpt(error, module) {
  const pad = (number, digits) => String(number).padStart(digits, "0");
  const [start, wrong, rest] = error.marked;
  const lines = [...error.before, [start, element("mark", wrong || " "), rest], ...error.after];
  const first = error.line - error.before.length;
  const place = `module_${pad(module, 4)}_${pad(error.member, 2)}.ptx:${error.line}:${error.column}: `;
  return [
    element("p", element("span.faint", place), error.message),
    element("pre", lines.map((line, index) => element("div", element("i", first + index), line))),
  ];
}

function suspects(item) {
  const lines = item.suspects.map(([line, call]) => element("div", call ? linkToCall(line, call) : line));
  const rest = lines.length > FIRST_SUSPECTS + 1 ? lines.splice(FIRST_SUSPECTS) : [];
  return element(
    "pre.suspects", element("div.faint", item.suspects_heading), lines,
    rest.length > 0 && element("details", element("summary", `${count(rest.length)} more`), rest),
  );
}

function verdictItem(item) {
  const where = many && item.process != null && `In ${label(item.process)}. `;
  return element(
    `div.card.item.${item.level}`, element("h3", item.title), element("p", where, item.note),
    item.suspects?.length > 0 && suspects(item),
    item.call && element("pre", item.call),
    item.excerpt && excerpt(item.excerpt, item.module),
    item.notes?.length > 0 && element("pre.faint", item.notes.join("\n")),
    item.next && element("p", item.next.split("`").map((part, index) => (index % 2 ? element("code", part) : part))),
    item.call_id && element("p", linkToCall("Show among the calls", item.call_id)),
    item.link && element("p", link(`Show ${item.link}`, { section: item.link })),
  );
}

function verdict() {
  const one = data.processes[chosen];
  const totals = one ?? data.totals;
  const tile = (name, value) => element("div.card", element("b", value), element("span.faint", name));
  const counter = (number, noun, ending) => tile(number === 1 ? noun : noun + ending, count(number));
  return [
    data.verdict.map(verdictItem),
    element(
      "div.tiles", counter(totals.calls, "call", "s"), counter(totals.launches, "launch", "es"),
      totals.graph_launches > 0 && counter(totals.graph_launches, "graph launch", "es"),
      counter(totals.modules, "module", "s"), counter(totals.failed, "real failure", "s"),
      tile(many && !one ? "highest device peak" : "peak device memory", bytes((one?.memory ?? totals).peak_bytes)),
      tile("recorded", duration((one ?? data).span_ns)),
    ),
  ];
}

const chooseProcess = (index) => ({ process: data.processes[index]?.name, kernel: null, call: null });

const processes = () => table(visible(data.processes.map((row, process) => ({ ...row, process }))), [
  ["Process", "", (row) => row.label, (text, row) => link(text, { ...chooseProcess(row.process), section: "verdict" })],
  ["Ending", "wide", (row) => row.ending, (ending, row) => element(row.ended_badly ? "span.bad" : "span.faint", ending ?? "unknown")],
  ["Failures", "number", (row) => row.failed, count],
  ["First failure", "", (row) => row.first_failure?.[0], (status, row) => (status ? linkToCall(status, row.first_failure[1]) : "–")],
  ["Command", "name", (row) => row.command],
  ["PID", "number", (row) => row.pid],
  ["Calls", "number", (row) => row.calls, count],
  ["Launches", "number", (row) => row.launches, count],
  ["Peak memory", "number", (row) => row.memory.peak_bytes, bytes],
], false);

function memory() {
  const holders = (heading, of) => {
    const rows = visible(data.processes.flatMap((row, process) => (row.holders[of] ?? []).map(([line, size, pieces]) => ({ line, size, pieces, process }))));
    return rows.length > 0 && table(rows, [
      [heading, "name", (row) => row.line], ["Size", "number.bar", (row) => row.size, bytes], ["Pieces", "number", (row) => row.pieces, count],
    ]);
  };
  const allocators = visible(data.processes.flatMap((row, process) => (row.memory.blocks ? [{ ...row.memory.blocks, process }] : [])));
  const parts = [
    memoryPlot(),
    allocators.length > 0 && table(allocators, [
      ["Allocator's blocks", "number", (row) => row.count, count],
      ["Peak used", "number", (row) => row.peak_bytes, bytes],
      ["Peak reserved", "number", (row) => row.peak_reserved_bytes, bytes],
    ]),
    holders("Held at the peak by", "peak"),
    holders("Held when memory ran out by", "shortage"),
  ].filter(Boolean);
  return parts.length > 1 ? parts : parts[0];
}

function memoryPlot() {
  const [width, height, left, top, bottom] = [1120, 170, 70, 10, 148];
  const plots = visible(data.plots);
  // A step is its place, then the most and the last of device memory, then those of pinned memory.
  const series = (plot, name, column) => ({
    name,
    overall: data.processes[plot.process]?.memory[column === 1 ? "peak_bytes" : "peak_host_bytes"],
    points: plot.steps.map((step) => [step[0], step[column], step[column + 1]]),
  });
  const curves = (plots.length === 1
    ? [series(plots[0], "device", 1), series(plots[0], "pinned host", 3)]
    : plots.map((plot) => series(plot, label(plot.process), 1)))
    .map((curve) => ({ ...curve, peak: Math.max(...curve.points.map((point) => point[1])) }))
    .filter((curve) => curve.peak > 0);
  if (!curves.length) return element("p.faint", "The trace shows no allocations.");
  const shown = curves.length > CURVES ? curves.sort((a, b) => b.peak - a.peak).slice(0, CURVES) : curves;
  const least = Math.max(...shown.map((curve) => curve.peak)) / 4;
  const unit = 2 ** Math.max(0, Math.floor(Math.log2(least)) - 2);
  const quarter = unit * Math.ceil(least / unit);
  const x = (share) => left + share * (width - left - 30);
  const y = (value) => bottom - (value / (4 * quarter)) * (bottom - top);
  const colour = (index) => `--colour: hsl(${HUES[index]} 62% 50%)`;
  const paths = shown.map(({ points }, index) => {
    const d = `M${left} ${bottom}${points.map(([step, most, last]) => `H${x(step / data.plot_steps)}V${y(most)}V${y(last)}`).join("")}H${x(1)}`;
    return shape("g", { style: colour(index) }, shape("path", { class: "area", d: `${d}V${bottom}Z` }), shape("path", { class: "curve", d }));
  });
  const axes = [0, 1, 2, 3, 4].map((n) => [
    shape("path", { class: "rule", d: `M${left} ${y(n * quarter)}H${x(1)}` }),
    shape("text", { x: left - 8, y: y(n * quarter) + 4, "text-anchor": "end" }, bytes(n * quarter)),
    shape("text", { x: x(n / 4), y: height - 5, "text-anchor": "middle" }, n ? duration((n * data.span_ns) / 4) : "0"),
  ]);
  const marker = data.focus_ns != null && shape("path", { class: "marker", d: `M${x(data.focus_ns / data.span_ns)} ${top}V${bottom}` });
  const keys = shown.map((curve, index) => fill(element("span.key"), { style: colour(index) }, [
    `${curve.name}, peak ${bytes(curve.overall ?? curve.peak)}`, curve.overall > curve.peak && " (before the calls that were kept)",
  ]));
  const copied = (key) => bytes(data.processes.reduce((sum, row, process) => sum + (chosen === null || chosen === process ? row.memory[key] : 0), 0));
  return element(
    "div.card",
    shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory held over time" }, axes, paths, marker),
    element("p", keys, element("span.faint",
      curves.length > CURVES && `These are the ${CURVES} largest. `, marker && "The dashed line is the verdict's call. ",
      data.processes.some((row, process) => (chosen === null || chosen === process) && row.memory.to_device_bytes === null) ? "The bytes copied are unknown." :
      `Copied ${copied("to_device_bytes")} to the device and ${copied("to_host_bytes")} back.`)),
  );
}

function kernels() {
  const ofProcesses = (rows) => visible(data.processes.flatMap((row, process) => rows(row).map((one) => ({ ...one, process }))));
  const other = (name, key) => ofProcesses(({ [key]: gpu }) => (gpu ? [{ name, launches: gpu.launches, graph_launches: 0, gpu }] : []));
  const others = [...other("(graphs, each timed as a whole)", "graphs_gpu"), ...other("(copies and memsets)", "copies_gpu")];
  const rows = [...visible(data.kernels), ...others].sort((a, b) => (b.gpu?.total_ns ?? 0) - (a.gpu?.total_ns ?? 0));
  const timed = rows.some((row) => row.gpu);
  const callers = ofProcesses((row) => row.callers.map(([library, launches]) => ({ library, launches })));
  const places = (heading, key) => {
    const found = ofProcesses((row) => row[key].map(([name, activity]) => ({ name, ...activity })));
    return found.length > 0 && table(found, [
      [heading, "name", (row) => row.name],
      timed && ["GPU time", "number.bar", (row) => row.gpu_ns ?? undefined, duration],
      ["Launches", timed ? "number" : "number.bar", (row) => row.launches, count],
    ]);
  };
  return [
    table(rows, [
      ["Kernel", "name", (row) => row.name, (name, row) =>
        (row.id ? link(name, { ...ALL_CALLS, kernel: `${row.process}.${row.id}` }) : name)],
      timed && ["GPU time", "number.bar", (row) => row.gpu?.total_ns, duration],
      timed && ["Mean", "number", (row) => row.gpu && row.gpu.total_ns / row.gpu.launches, duration],
      ["Launches", timed ? "number" : "number.bar", (row) => row.launches, count],
      rows.some((row) => row.graph_launches) && ["By graphs", "number", (row) => row.graph_launches, count],
      ["Registers", "number", (row) => row.registers],
      ["Module", "number", (row) => row.module],
    ]),
    places("Python line", "lines"),
    places("Range", "ranges"),
    callers.length > 0 && table(callers, [["Launched from", "name", (row) => row.library], ["Launches", "number.bar", (row) => row.launches, count]]),
  ];
}

function ptxState(_, { ptx }) {
  if (!ptx) return element("span.faint", "image not at hand");
  if (ptx.error_count) return element("span.bad", `${count(ptx.error_count)} error${ptx.error_count > 1 ? "s" : ""}`);
  if (ptx.checked < ptx.files) return element("span.faint", `${ptx.checked} of ${ptx.files} files checked`);
  return ptx.files ? element("span.good", "no errors") : element("span.faint", "none");
}

function modules() {
  const rows = visible(data.modules);
  const load = (status) => element(status && status !== "CUDA_SUCCESS" ? "span.bad" : "span.faint", status ?? "–");
  const errors = ({ process, number, ptx }) => element(
    "div.card.item.bad", element("b", `Module ${number}`, many && ` of ${label(process)}`),
    ptx.errors.map((error) => excerpt(error, number)),
    ptx.error_count > ptx.errors.length && element("p.faint", `And ${count(ptx.error_count - ptx.errors.length)} more. cutape ptx check prints all.`),
  );
  return [
    table(rows, [
      ["Module", "number", (row) => row.number],
      ["Kind", "", (row) => row.kind],
      ["Load", "", (row) => row.status, (status, row) => [load(status), row.problem && element("p", row.problem)]],
      ["PTX", "", (row) => row.ptx?.error_count, ptxState],
      ["Size", "number.bar", (row) => row.bytes, bytes],
    ]),
    rows.filter((row) => row.ptx?.error_count).map(errors),
  ];
}

function findings() {
  const cards = visible(data.findings).map((finding) => element(
    "div.card.item.bad", element("p", element("b", element("span.bad", finding.kind)), " ", finding.message),
    element("p.faint", many && `In ${label(finding.process)}: `,
      finding.history.map((step) => `${step.what} by ${step.function} at ${seconds(step.start_ns)} s, `),
      `misused at ${seconds(finding.start_ns)} s`, finding.count > 1 && `, the first of ${count(finding.count)} times`),
    finding.call && element("pre", finding.call),
  ));
  const ofProcesses = (key) => data.processes.flatMap((row, process) =>
    (chosen === null || chosen === process ? row[key].map((text) => element("li", many && `${row.label}: `, text)) : []));
  const [unchecked, doubts] = [ofProcesses("unchecked"), ofProcesses("doubts")];
  const list = (heading, items) => items.length > 0 && element("div.card.item.warn", element("b", heading), element("ul", items));
  return [
    cards, list("Not every check could run", unchecked), list("Arguments that may be right or wrong", doubts),
    !cards.length && !unchecked.length && element("p.faint", "No misuse of the API was found."),
  ];
}

const functions = () => table(visible(data.functions), [
  ["Function", "", (row) => row.name],
  ["Errors", "", (row) => row.errors.length, (_, row) => row.errors.map((error) =>
    element("div", element(error.routine ? "span.faint" : "span.bad", `${count(error.calls)} × ${error.status}`, error.routine && " (routine)")))],
  ["Calls", "number", (row) => row.calls, count],
  ["Total time", "number.bar", (row) => row.total_ns, duration],
  ["Longest", "number", (row) => row.max_ns, duration],
]);

const leftOut = () => (data.notes.length
  ? element("div.card", element("ul", data.notes.map((note) => element("li", note))))
  : element("p.faint", "Nothing: every call of the trace is on this page."));

