// The pieces that the page is built of. Text from the trace goes in through `append` alone, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const many = data.totals.processes > 1;
const FIRST_ROWS = 12;
/** The index of the one process that is shown, or null for all. */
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

/** A column is a heading, a class, a row's value for sorting, and what to show of it. */
function table(rows, columns, withProcess = many) {
  if (!rows.length) return element("p.faint", "None.");
  columns = [...columns, withProcess && ["Process", "number", (row) => row.process, label]].filter(Boolean);
  const body = element("tbody");
  const more = element("button", `Show all ${count(rows.length)}`);
  const largest = columns.map(([, kind, value]) => kind.includes("bar") && rows.reduce((most, row) => Math.max(most, value(row) ?? 0), 1));
  const cell = (row) => ([, kind, value, show = (plain) => plain ?? "–"], index) => {
    const node = element(kind ? `td.${kind}` : "td", show(value(row), row));
    if (largest[index]) node.style.setProperty("--share", `${(100 * (value(row) ?? 0)) / largest[index]}%`);
    return node;
  };
  const draw = () => body.replaceChildren(...rows.slice(0, more.hidden ? rows.length : FIRST_ROWS).map((row) => element("tr", columns.map(cell(row)))));
  const headings = columns.map(([name, kind, value]) => {
    const numeric = kind.includes("number");
    const order = (a, b) => (numeric ? (value(a) ?? -1) - (value(b) ?? -1) : String(value(a) ?? "").localeCompare(value(b) ?? "", "en", { numeric: true }));
    const heading = element(numeric ? "th.number" : "th", element("button", name));
    heading.firstChild.onclick = () => {
      const now = heading.getAttribute("aria-sort");
      const descending = now ? now === "ascending" : numeric;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
      draw(rows.sort(descending ? (a, b) => order(b, a) : order));
    };
    return heading;
  });
  set(more, { hidden: rows.length <= FIRST_ROWS, onclick: () => draw((more.hidden = true)) });
  draw();
  return element("div.card", element("table", element("thead", element("tr", headings)), body), more);
}

