"use strict";
const byId = (id) => document.getElementById(id);
const textsOf = (element, selector) => Array.from(element.querySelectorAll(selector), (part) => part.textContent);
const models = Array.from(document.querySelectorAll(".model"), (element) => ({
  element,
  path: textsOf(element, ".name > .dim, .name > b").join(""),
  text: [element.dataset.operators, element.dataset.words, ...textsOf(element, "summary .tag, summary small, .searched")].join(" "),
  cells: Array.from(element.querySelectorAll(".cell")), // the model's verdict, then each backend's
}));

const operators = new Set(models.flatMap(({ element }) => element.dataset.operators.toLowerCase().split("\n")));

// Returns a test of whether a text, or a model's path, has every word of the query. A word must begin a word of
// the text, and an operator's name must be all of it: ADD is in neither BiasAdd nor ADD_N. Paths run their words
// together, as in mobilenet, so any other word may be anywhere in a path.
function searchFor(query) {
  const tests = query.toLowerCase().split(/\s+/).filter(Boolean).map((word) => {
    const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const start = new RegExp(/^[a-z0-9]/.test(word) ? `(?:^|[^a-z0-9])${literal}` : literal, "i");
    if (!operators.has(word)) return (text, path) => start.test(text) || path.toLowerCase().includes(word);
    const whole = new RegExp(`(?:^|\\W)${literal}(?!\\w)`, "i");
    return (text, path) => whole.test(text) || start.test(path);
  });
  return (text, path = "") => tests.every((test) => test(text, path));
}

function hasStanding(cell, standing) {
  const is = (name) => cell.classList.contains(name);
  if (standing === "attention" && is("lost")) return true;
  if (is("absent")) return false;
  const isFullPass = (is("identical") || is("rounding")) && !cell.querySelector(".tag");
  return standing === "attention" ? !isFullPass : !standing || is(standing);
}

function filter() {
  const isFound = searchFor(byId("query").value);
  const standing = byId("standing").value;
  const backend = byId("backend").value;
  let shown = 0;
  for (const { element, path, text, cells } of models) {
    // Nearly every model has a backend that passes and one that refuses it, so its own verdict says which it is.
    const isOwn = ["identical", "rounding", "attention"].includes(standing);
    const candidates = backend ? [cells[backend]] : isOwn ? [cells[0]] : cells;
    const matches = isFound(text, path) && candidates.some((cell) => hasStanding(cell, standing));
    element.hidden = !matches;
    shown += matches;
  }
  byId("shown").value = `${shown} of ${models.length}`;
  byId("nothing").hidden = shown > 0;
  const cards = Array.from(document.querySelectorAll(".finding"));
  for (const card of cards) card.hidden = byId(card.dataset.model).hidden;
  const hidden = cards.filter((card) => card.hidden).length;
  if (cards.length) byId("hidden-findings").textContent = hidden ? `the filter hides ${hidden} of ${cards.length}` : "";
}

function say(message) {
  byId("linked").firstChild.textContent = message;
  byId("linked").hidden = !message;
}

// A link may lead to something that is closed, filtered out, or gone since the link was made.
function reveal(id) {
  if (!/^(finding|model)-/.test(id)) return say("");
  const target = byId(id);
  const noun = id.split("-")[0];
  if (!target) return say(`The linked ${noun} is not in this report. It may have been fixed, or its model removed.`);
  const status = target.dataset.status;
  say(status ? `The linked finding did not show in this run: it is ${status}.` : "");
  if (target.hidden) {
    for (const control of ["query", "standing", "backend"]) byId(control).value = "";
    filter();
    say(`The filter hid the linked ${noun}, so it was cleared.`);
  }
  const details = target.closest("details");
  if (details) details.open = true;
  target.scrollIntoView();
}

// Gives a plot a cursor, which the mouse, a finger, the arrow keys and two buttons move from mark to mark.
function addReadout(plot, names) {
  const values = plot.dataset.values.split("\n");
  const svg = plot.querySelector("svg");
  const cursor = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
  const readout = plot.appendChild(Object.assign(document.createElement("p"), { className: "readout" }));
  const label = document.createElement("span");
  let place;
  function move(to) {
    place = Math.max(0, Math.min(to, values.length - 1));
    label.textContent = `${names[place]}: ${values[place]}`;
    cursor.setAttribute("d", `M${place} 100V0`);
    svg.setAttribute("aria-valuenow", place);
    svg.setAttribute("aria-valuetext", label.textContent);
  }
  for (const [textContent, ariaLabel, step] of [["‹", "Previous mark", -1], ["›", "Next mark", 1]]) {
    readout.append(Object.assign(document.createElement("button"), { textContent, ariaLabel, onclick: () => move(place + step) }));
  }
  readout.append(label);
  cursor.setAttribute("class", "cursor");
  const slider = { role: "slider", tabindex: 0, "aria-valuemin": 0, "aria-valuemax": values.length - 1 };
  for (const name in slider) svg.setAttribute(name, slider[name]);
  svg.onpointerdown = svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    move(Math.floor(((event.clientX - box.left) / box.width) * svg.viewBox.baseVal.width));
  };
  svg.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    move(place + step);
  };
  move(Number(plot.dataset.start));
}

for (const { element } of models) {
  const addReadouts = () => {
    let names;
    for (const plot of element.querySelectorAll(".marks")) addReadout(plot, (names = plot.dataset.names?.split("\n") ?? names));
  };
  element.addEventListener("toggle", addReadouts, { once: true });
}
for (const field of document.querySelectorAll(".every-layer input")) {
  field.hidden = false;
  field.oninput = () => {
    const isFound = searchFor(field.value);
    for (const row of field.parentElement.querySelectorAll("tbody tr")) row.hidden = !isFound(row.cells[0].textContent);
  };
}
byId("filters").hidden = false;
byId("filters").addEventListener("input", filter);
addEventListener("click", (event) => {
  const hash = event.target.closest("a[href^='#']")?.hash;
  if (hash === location.hash) reveal(hash.slice(1)); // which changes nothing, and so brings no event
  else if (!hash) say(""); // any other click closes the notice, as on its button
});
addEventListener("keydown", (event) => event.key === "Escape" && say(""));
addEventListener("hashchange", () => reveal(location.hash.slice(1)));
addEventListener("pageshow", filter);
filter();
reveal(location.hash.slice(1));
