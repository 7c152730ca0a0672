// Builds the report from its data. Text from the trace goes in through `append` alone, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const many = data.totals.processes > 1;
const FIRST_ROWS = 12;
const CALLS_AT_ONCE = 100;
/** Red is kept for failures. */
const HUES = [217, 165, 275, 38, 192, 100, 315, 245];
const CURVES = HUES.length;
/** The one process that is shown, or null for all. */
let chosen = null;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

/** `element("p.faint", "text")`. */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes.length ? { class: classes.join(" ") } : {}, children);
}

const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const set = (node, properties) => Object.assign(node, properties);
const count = (number) => number.toLocaleString("en-US");
const seconds = (ns) => (ns / 1e9).toFixed(6);
const label = (process) => data.processes[process]?.label ?? `process ${process + 1}`;
const visible = (rows) => rows.filter((row) => chosen === null || row.process === chosen);

function scaled(value, step, units) {
  if (value == null) return "–";
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${unit ? value.toFixed(1) : Math.round(value)} ${units[unit]}`;
}
const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);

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

function verdictItem(item) {
  const target = { calls: "Show among the calls", modules: "Show modules", findings: "Show findings" };
  const link = item.link && set(element("a", target[item.link]), { href: `#${item.link}` });
  if (item.link === "calls" && item.call) link.onclick = () => setTimeout(showFocus);
  const where = many && item.process != null && `In ${label(item.process)}. `;
  return element(
    `div.card.item.${item.level}`, link, element("h3", item.title), element("p.faint", where, item.note),
    item.call && element("pre", item.call),
    item.excerpt && excerpt(item.excerpt, item.module),
    item.suspects?.length > 0 && element("pre", element("span.faint", `${item.suspects_heading}\n`), item.suspects.join("\n")),
    item.notes?.length > 0 && element("pre.faint", item.notes.join("\n")),
    item.next && element("p", item.next),
  );
}

function verdict() {
  const { totals } = data;
  const tile = (name, value) => element("div.card", element("b", value), element("span.faint", name));
  const counter = (number, noun, ending) => tile(number === 1 ? noun : noun + ending, count(number));
  return [
    data.verdict.map(verdictItem),
    element(
      "div.tiles", counter(totals.calls, "call", "s"), counter(totals.launches, "launch", "es"),
      counter(totals.modules, "module", "s"), counter(totals.failed, "real failure", "s"),
      tile(many ? "highest device peak" : "peak device memory", bytes(totals.peak_bytes)), tile("recorded", duration(data.span_ns)),
    ),
  ];
}

/** A column is a heading, a class, a row's value for sorting, and what to show of it. */
function table(rows, columns, withProcess = many) {
  if (!rows.length) return element("p.faint", "None.");
  if (withProcess) columns = [...columns, ["Process", "number", (row) => row.process, label]];
  const body = element("tbody");
  const more = element("button", `Show all ${count(rows.length)}`);
  const largest = columns.map(([, kind, value]) => kind.includes("bar") && rows.reduce((most, row) => Math.max(most, value(row) ?? 0), 1));
  const cell = (row) => ([, kind, value, show = (plain) => plain ?? "–"], index) => {
    const node = element(kind ? `td.${kind}` : "td", show(value(row), row));
    if (largest[index]) node.style.setProperty("--share", `${(100 * (value(row) ?? 0)) / largest[index]}%`);
    return node;
  };
  const draw = () => body.replaceChildren(...rows.slice(0, more.hidden ? rows.length : FIRST_ROWS).map((row) => element("tr", columns.map(cell(row)))));
  const heading = ([name, kind, value]) => {
    const numeric = kind.includes("number");
    const order = (a, b) => (numeric ? (value(b) ?? -1) - (value(a) ?? -1) : String(value(a)).localeCompare(value(b)));
    return set(element(numeric ? "th.number" : "th", name), { title: "Sort", onclick: () => draw(rows.sort(order)) });
  };
  set(more, { hidden: rows.length <= FIRST_ROWS, onclick: () => draw((more.hidden = true)) });
  draw();
  return element("div.card", element("table", element("thead", element("tr", columns.map(heading))), body), more);
}

const processes = () => table(visible(data.processes.map((row, process) => ({ ...row, process }))), [
  ["Process", "", (row) => row.label],
  ["Command", "name", (row) => row.command],
  ["PID", "number", (row) => row.pid],
  ["Calls", "number", (row) => row.calls, count],
  ["Launches", "number", (row) => row.launches, count],
  ["Peak memory", "number", (row) => row.memory.peak_bytes, bytes],
], false);

function memory() {
  const [width, height, left, top, bottom] = [1120, 170, 70, 10, 148];
  const plots = visible(data.plots);
  // A step is its place, then the most and the last of device memory, then those of pinned memory.
  const series = (plot, name, column) => ({ name, points: plot.steps.map((step) => [step[0], step[column], step[column + 1]]) });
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
  const keys = shown.map((curve, index) => fill(element("span.key"), { style: colour(index) }, [`${curve.name}, peak ${bytes(curve.peak)}`]));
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
  const graphs = ofProcesses(({ graphs_gpu: gpu }) => (gpu ? [{ name: "(graphs, each timed as a whole)", launches: gpu.launches, graph_launches: 0, gpu }] : []));
  const rows = [...visible(data.kernels), ...graphs].sort((a, b) => (b.gpu?.total_ns ?? 0) - (a.gpu?.total_ns ?? 0));
  const timed = rows.some((row) => row.gpu);
  const callers = ofProcesses((row) => row.callers.map(([library, launches]) => ({ library, launches })));
  return [
    table(rows, [
      ["Kernel", "name", (row) => row.name],
      timed && ["GPU time", "number.bar", (row) => row.gpu?.total_ns, duration],
      timed && ["Mean", "number", (row) => row.gpu && row.gpu.total_ns / row.gpu.launches, duration],
      ["Launches", timed ? "number" : "number.bar", (row) => row.launches, count],
      rows.some((row) => row.graph_launches) && ["By graphs", "number", (row) => row.graph_launches, count],
      ["Registers", "number", (row) => row.registers],
      ["Module", "number", (row) => row.module],
    ].filter(Boolean)),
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
  return cards.length ? cards : element("p.faint", "No misuse of the API was found.");
}

const functions = () => table(visible(data.functions), [
  ["Function", "", (row) => row.name],
  ["Errors", "", (row) => row.errors.length, (_, row) => row.errors.map((error) =>
    element("div", element(error.routine ? "span.faint" : "span.bad", `${count(error.calls)} × ${error.status}`, error.routine && " (routine)")))],
  ["Calls", "number", (row) => row.calls, count],
  ["Total time", "number.bar", (row) => row.total_ns, duration],
  ["Longest", "number", (row) => row.max_ns, duration],
]);

const callOf = ([index, process, tid, at, took, kind, text]) => ({ index, process, tid, at, took, kind, text, folded: text.toLowerCase() });
const allCalls = data.calls.map(callOf).sort((a, b) => a.index - b.index);
let showFocus;

function callRow(call) {
  const [, name, middle, status, rest] = /^([^(\n]*)([^\n]*\) -> )([^\n]*)([^]*)$/.exec(call.text) ?? [0, "", call.text];
  return element(
    call.kind ? `div.call.${call.kind}` : "div.call", element("span.faint", seconds(call.at)),
    element("span.faint", many ? `${label(call.process)} ${call.tid}` : call.tid),
    element("span", element("b", name), middle, element("em", status), rest),
    element("span.faint", call.took != null && duration(call.took)),
  );
}

function calls() {
  const search = set(element("input"), { type: "search", placeholder: "Search functions, kernels, addresses and statuses" });
  const failed = set(element("input"), { type: "checkbox" });
  const [tally, list] = [element("span.faint"), element("div")];
  const [earlier, later] = [element("button", "Earlier calls"), element("button", "Later calls")];
  let matching = [], from = 0, to = 0;
  const draw = () => {
    const whole = matching.length === allCalls.length;
    const gap = (missing) => whole && missing > 0 && element("div.gap", `${count(missing)} calls left out`);
    const rows = matching.slice(from, to).map((call, place) => [gap(call.index - (matching[from + place - 1]?.index ?? -1) - 1), callRow(call)]);
    list.replaceChildren();
    fill(list, {}, rows);
    earlier.hidden = from === 0;
    later.hidden = to >= matching.length;
    tally.textContent = `${count(matching.length)} of ${count(allCalls.length)} listed calls`;
  };
  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const isTrouble = (call) => call.kind && call.kind !== "routine";
    matching = visible(allCalls).filter((call) => (!failed.checked || isTrouble(call)) && words.every((word) => call.folded.includes(word)));
    const focus = search.value || failed.checked ? -1 : matching.findIndex((call) => call.kind === "focus");
    from = Math.max(0, focus - 20);
    to = focus < 0 ? CALLS_AT_ONCE : focus + 10;
    draw();
  };
  search.oninput = failed.onchange = filter;
  earlier.onclick = () => draw((from = Math.max(0, from - CALLS_AT_ONCE)));
  later.onclick = () => draw((to += CALLS_AT_ONCE));
  showFocus = () => {
    [search.value, failed.checked] = ["", false];
    filter();
    list.querySelector(".focus")?.scrollIntoView({ block: "center" });
  };
  filter();
  return element("div.card", element("div.search", search, element("label", failed, " Failures only"), tally), earlier, list, later);
}

const leftOut = () => (data.notes.length
  ? element("div.card", element("ul", data.notes.map((note) => element("li", note))))
  : element("p.faint", "Nothing: every call of the trace is on this page."));

const sections = [
  ["verdict", "Verdict", verdict], many && ["processes", "Processes", processes], ["memory", "Memory", memory],
  ["kernels", "Kernels", kernels], ["modules", "Modules", modules], ["findings", "Findings", findings],
  ["functions", "Functions", functions], ["calls", "Calls", calls], ["left-out", "Left out", leftOut],
].filter(Boolean);

function drawPage() {
  const process = data.processes[chosen ?? 0] ?? {};
  const started = `${new Date(data.started_ms).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const facts = [many && `${data.totals.processes} processes`, process.driver, started, `cutape ${data.version}`];
  document.title = `${data.verdict[0].title} · cutape`;
  document.querySelector("main").replaceChildren(
    element("h1", process.command), element("p.faint", facts.filter(Boolean).join(" · ")),
    ...sections.map(([id, title, build]) => set(element("section", id !== "verdict" && element("h2", title), build()), { id })),
  );
}

const picker = many && element("select", element("option", "All processes"), data.processes.map((row) => element("option", row.label)));
if (picker) picker.onchange = () => drawPage((chosen = picker.selectedIndex ? picker.selectedIndex - 1 : null));
fill(document.querySelector("nav"), {}, [sections.map(([id, title]) => set(element("a", title), { href: `#${id}` })), picker]);
drawPage();
