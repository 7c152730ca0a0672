// The list of calls, and its search.

const CALLS_AT_ONCE = 100;
const callOf = ([id, index, process, tid, at, took, kind, text, kernel]) =>
  ({ id, index, process, tid, at, took, kind, text, kernel: `${process}.${kernel}`, folded: text.toLowerCase() });
const allCalls = data.calls.map(callOf);

function callRow(call, linked) {
  const [, name, middle, status, rest] = /^([^(\n]*)([^\n]*\) -> )([^\n]*)([^]*)$/.exec(call.text) ?? [0, "", call.text];
  const classes = ["div.call", call.kind, call.id === data.focus && "focus", call.id === linked && "linked"];
  return element(
    classes.filter(Boolean).join("."), set(linkToCall(seconds(call.at), call.id), { title: `Link to call ${call.id}` }),
    element("span.faint", many ? `${label(call.process)} ${call.tid}` : call.tid),
    element("span", element("b", name), middle, element("em", status), rest),
    element("span.faint", call.took != null && duration(call.took)),
  );
}

/** What a search did not look at, if anything. */
function unsearched() {
  const [listed, total] = [visible(allCalls).length, (data.processes[chosen] ?? data.totals).calls];
  if (listed >= total) return null;
  const rest = allCalls.length < data.listable ? "cutape show --only searches them all." : "The others are repeats of a query.";
  return `This search covers only the ${count(listed)} of ${count(total)} calls that are on this page. ${rest}`;
}

/** Gives the list, and a function that makes it show the address's view. */
function callList() {
  const search = set(element("input"), { type: "search", placeholder: "Search functions, kernels, addresses and statuses", ariaLabel: "Search the calls" });
  const failed = set(element("input"), { type: "checkbox" });
  const [tally, notice, list] = [element("span.faint"), element("div.notice"), element("div")];
  const [earlier, later] = [element("button", "Earlier calls"), element("button", "Later calls")];
  let matching = [], from = 0, to = 0;
  const draw = () => {
    const [whole, linked] = [matching.length === allCalls.length, currentView().call];
    const gap = (missing) => whole && missing > 0 && element("div.gap", `${count(missing)} calls left out`);
    const rows = matching.slice(from, to).map((call, place) => [gap(call.index - (matching[from + place - 1]?.index ?? -1) - 1), callRow(call, linked)]);
    list.replaceChildren();
    fill(list, {}, rows);
    earlier.hidden = from === 0;
    later.hidden = to >= matching.length;
    tally.textContent = `${count(matching.length)} of ${count(allCalls.length)} listed calls`;
  };
  const show = () => {
    const view = currentView();
    set(search, { value: view.search ?? "" });
    set(failed, { checked: Boolean(view.failed) });
    const words = search.value.toLowerCase().split(/\s+/);
    const isMatch = (call) => (!view.failed || (call.kind && call.kind !== "routine"))
      && (!view.kernel || call.kernel === view.kernel) && words.every((word) => call.folded.includes(word));
    const isSearch = Boolean(view.search || view.failed || view.kernel);
    // A link may lead to a call of another process than the chosen one.
    const linked = allCalls.find((call) => call.id === view.call);
    matching = (linked && !visible([linked]).length ? allCalls : visible(allCalls)).filter(isMatch);
    const centre = matching.findIndex((call) => call.id === (view.call ?? (!isSearch && data.focus)));
    from = Math.max(0, centre - 20);
    to = centre < 0 ? CALLS_AT_ONCE : centre + 10;
    const kernel = data.kernels.find((row) => `${row.process}.${row.id}` === view.kernel);
    notice.replaceChildren();
    fill(notice, {}, [
      kernel && element("p", `Only ${kernel.name}, which was launched ${count(kernel.launches)} × `, link("(show all calls)", ALL_CALLS)),
      isSearch && unsearched() && element("p", element("span.warn", unsearched())),
      view.call && !linked && element("p", element("span.warn", `Call ${view.call} is not on this page. cutape show --json has it.`)),
    ]);
    draw();
  };
  // One search is one step of the history, however many keys it took.
  const change = (changes, isNewStep) => {
    history[isNewStep ? "pushState" : "replaceState"](null, "", addressWith({ ...changes, section: "calls", call: null }));
    refreshLinks(show());
  };
  search.oninput = () => change({ search: search.value }, !currentView().search || currentView().section !== "calls");
  failed.onchange = () => change({ failed: failed.checked && "1" }, true);
  earlier.onclick = () => draw((from = Math.max(0, from - CALLS_AT_ONCE)));
  later.onclick = () => draw((to += CALLS_AT_ONCE));
  return [element("div.card", element("div.search", search, element("label", failed, " Failures only"), tally), notice, earlier, list, later), show];
}

