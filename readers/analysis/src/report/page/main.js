// Puts the sections together, and keeps them in step with the address.

const [callsCard, showCalls] = callList();
const sections = [
  ["verdict", "Verdict", verdict], many && ["processes", "Processes", processes], ["memory", "Memory", memory],
  ["kernels", "Kernels", kernels], ["modules", "Modules", modules], ["findings", "Findings", findings],
  ["functions", "Functions", functions], ["calls", "Calls", () => callsCard], ["left-out", "Left out", leftOut],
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
if (picker) set(picker, { ariaLabel: "Process", onchange: () => (location.hash = addressWith({ ...chooseProcess(picker.selectedIndex - 1), section: "" })) });
fill(document.querySelector("nav"), {}, [element("div", sections.map(([section, title]) => link(title, { section }))), picker]);

function follow() {
  const view = currentView();
  const index = data.processes.findIndex((row) => row.name === view.process);
  const before = chosen;
  chosen = index < 0 ? null : index;
  if (chosen !== before || !document.querySelector("section")) drawPage();
  if (picker) picker.selectedIndex = index + 1;
  showCalls();
  refreshLinks();
  const call = view.section === "calls" && document.querySelector(".call.linked");
  if (call) call.scrollIntoView({ block: "center" });
  else document.getElementById(view.section)?.scrollIntoView();
}

addEventListener("hashchange", follow);
// A link to the view that is already shown changes no address, and must still scroll.
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && follow());
follow();
