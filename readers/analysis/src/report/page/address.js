// What the page shows is held in its address, as in `#calls?process=python3_1&search=memcpy`.

/** A section, and any of `process`, `search`, `failed`, `kernel` and `call`. */
function currentView() {
  const [, section, query] = /^#?([^?]*)\??(.*)$/.exec(location.hash);
  return { ...Object.fromEntries(new URLSearchParams(query)), section };
}

function addressWith(changes) {
  const { section, ...rest } = { ...currentView(), ...changes };
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#${section}${query && `?${query}`}`;
}

/** A link that changes part of the view and keeps the rest. */
const link = (text, changes) => set(element("a", text), { changes, href: addressWith(changes) });
const refreshLinks = () => document.querySelectorAll("a").forEach((one) => (one.href = addressWith(one.changes)));

const ALL_CALLS = { section: "calls", search: null, failed: null, kernel: null, call: null };
const linkToCall = (text, call) => link(text, { ...ALL_CALLS, call });

