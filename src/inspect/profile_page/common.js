// What the parts of the page share. A name from the model reaches the document only as a text node.
"use strict";

const byId = (id) => document.getElementById(id);

/** Control characters, and those that turn the direction of text, are shown as escapes. */
function printable(text) {
  return text.replace(/[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (letter) => {
    const code = letter.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

const profile = JSON.parse(byId("profile").textContent, (key, value) =>
  typeof value === "string" ? printable(value) : value);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** Three significant digits, or all those before the point. */
function figure(number) {
  if (!number) return "\u2013";
  return number >= 99.95 ? Math.round(number).toLocaleString("en") : number.toPrecision(3);
}

function duration(ms) {
  if (ms >= 1000) return `${figure(ms / 1000)} s`;
  return ms >= 1 ? `${figure(ms)} ms` : `${ms ? figure(ms * 1000) : 0} \u00b5s`;
}

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 3);
  return power ? `${figure(count / 1024 ** power)} ${" KMG"[power]}iB` : `${count} B`;
}

const percent = (share, digits = 1) =>
  share === null ? "\u2013" : `${(100 * share).toFixed(digits)}%`;

const plural = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

const some = (names, most) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

/** The primitives have these in the order of their times, and the rest share the last. */
const PALETTE =
  ["#4c8be6", "#f0913a", "#3fb68b", "#d96bb0", "#9a7fe8", "#d4b92f", "#45b8d1", "#98a1b0"];
const RANKS = new Map(profile.primitives.map((row, rank) => [row.name, rank]));
const rankOf = (primitive) => Math.min(RANKS.get(primitive) ?? Infinity, PALETTE.length - 1);
const colourOf = (primitive) => PALETTE[rankOf(primitive)];
const swatch = (primitive) =>
  html("span", { class: "swatch", style: `background: ${colourOf(primitive)}` });

/** The sites that the table's filter lets through, or null for all. The charts dim the others. */
let chosenSites = null;
const isChosen = (site) => chosenSites === null || chosenSites.has(site);

const charts = [];
const drawCharts = () => charts.forEach((draw) => draw());
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);

function showTooltip(event, primitive, title, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(
    html("strong", {}, swatch(primitive), title),
    ...lines.filter(Boolean).map((line) => html("div", {}, line)));
  tooltip.hidden = false;
  const beside = (at, size, room) => Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size);
  const { clientWidth, clientHeight } = document.documentElement;
  const x = beside(event.clientX, tooltip.offsetWidth, clientWidth);
  const y = beside(event.clientY, tooltip.offsetHeight, clientHeight);
  tooltip.style.transform = `translate(${x}px, ${y}px)`;
}

const hideTooltip = () => (byId("tooltip").hidden = true);

const rates = (gflops, gbps) =>
  [gflops && `${figure(gflops)} GFLOP/s`, gbps && `${figure(gbps)} GB/s`].filter(Boolean).join(", ");
