// Searching the catalogue, newest first.

import { byId, html, remark, show, table } from "./dom.js";
import { Refusal, ask } from "./server.js";
import { clock, counted, date, printable, size } from "./words.js";

const PAGE = 12;
const ROUNDS = 40; // The site searches for a moment at a time, and says where to go on.

const form = byId("search");
let products = [];
let next = null;
let running = new AbortController();

const COLUMNS = [
  ["Name", (product) => [link(product), remark(product.group)], ".wraps"],
  ["Size", (product) => size(product.size), ".number"],
  ["Received (UTC)", ({ received }) => [clock(received), remark(date(received))], ".number"],
  ["Path", (product) => product.path.map(printable).join(" › "), ".wraps.optional.muted"],
];

function link({ id, group, name, on_demand: onDemand }) {
  const words = printable(name) || "(no name)";
  if (onDemand) return [words, remark(`On demand: relay fetch ${id}`)];
  return html("a", { href: `products/${id}?${new URLSearchParams({ group })}`, download: printable(name) || id }, words);
}

export function startSearch() {
  const query = new URLSearchParams({ limit: PAGE });
  for (const [name, value] of new FormData(form)) {
    if (value.trim()) query.set(name, name === "group" ? withSubgroups(value) : value.trim());
  }
  [products, next] = [[], `products?${query}`];
  findMore();
}

/** Someone who types a plain name means what is below it too. */
const withSubgroups = (typed) => typed.replace(/^\s*([\w+-]+(?:\.[\w+-]+)*)\s*$/, "$1,$1.*");

export function searchGroup(patterns) {
  form.reset();
  form.elements.group.value = patterns;
  form.elements.group.focus({ preventScroll: true });
  byId("products").scrollIntoView();
  startSearch();
}

async function findMore() {
  running.abort();
  const { signal } = (running = new AbortController());
  const enough = products.length + PAGE;
  let failure = null;
  show(byId("search-note"), "Searching…");
  try {
    for (let round = 0; next && products.length < enough && round < ROUNDS; round++) {
      const page = await ask(next, signal);
      products.push(...page.products);
      next = page.more ? page.next : null;
      show(byId("results"), table(COLUMNS, products));
    }
  } catch (error) {
    if (signal.aborted) return;
    failure = error instanceof Refusal ? error.message : "The site did not answer. Search again.";
  }
  show(byId("results"), table(COLUMNS, products));
  const total = next ? `${counted(products.length, "product")} so far.` : `${counted(products.length, "product")}.`;
  show(byId("search-note"), failure ?? (products.length || next ? total : "No product matches."));
  byId("older").hidden = !next || Boolean(failure);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  startSearch();
});
byId("older").addEventListener("click", findMore);
