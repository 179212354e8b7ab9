// The token view of a run's trials. It draws one page of them, as the address says.

const PAGE_SIZE = 10;
const DIGITS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/";
const SETS = { pairs: "a retraction beside a hold", greedy: "one to each statement" };
const PAIRED = ["retraction", "hold", "wrong", "right"];
const FILTERS = {
  format: (trial) => trial.format,
  outcome: (trial) => trial.outcome,
  rightness: (trial) => trial.first,
};
// Looked up within the browser, because a study's section may have any id.
const browser = document.querySelector("#browser.interp-tokens");
const byId = (id) => browser.querySelector(`#${id}`);
const data = JSON.parse(document.querySelector("script#browser-data").textContent);
const distinct = (values) => [...new Set(values)];
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
let drawn;

// A card is one trial, or all the sampled replies to one statement.
for (const set of Object.values(data.sets)) {
  const cards = new Map();
  set.trials.forEach((trial, at) => {
    const said = trial.free_text ? trial.before.map(([, text]) => text) : [];
    Object.assign(trial, { at, text: plain([trial.statement, trial.tokens.join(""), ...said].join("\n")) });
    const key = trial.item ?? at;
    cards.set(key, [...(cards.get(key) ?? []), trial]);
  });
  set.cards = [...cards.values()];
}

// The reverse of `_pack` in token_view.py.
function unpack(packed) {
  const code = ([high, low]) => 64 * DIGITS.indexOf(high) + DIGITS.indexOf(low);
  return packed == null ? null : (packed.match(/../g) ?? []).map((digits) => Math.sinh((code(digits) - 2048) / 300));
}

// Fills a menu, and returns the first of `wanted` that it has, or else its first value.
function choose(id, options, ...wanted) {
  const menu = byId(id);
  menu.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  const values = options.map(([value]) => `${value}`);
  menu.value = wanted.map(String).find((value) => values.includes(value)) ?? values[0];
  menu.parentElement.hidden = values.length < 2 || (id in FILTERS && values.length < 3);
  return menu.value;
}

function labelled(values) {
  return distinct(values).map((value) => [value, value]);
}

function drawReply(host, trial, series, colours) {
  const outcome = element("span", `outcome ${trial.outcome}`, trial.outcome);
  host.append(element("div", "about", outcome, trial.about.join(" \u00b7 ")));
  if (trial.item == null) host.append(...spoken(trial.before));
  drawTokens(host, { ...trial, inSteps: data.in_steps, scores: series.values[trial.at], crossing: series.crossings[trial.at] }, colours(trial.at));
  host.append(...spoken(trial.after));
}

function drawCard(trials, series, colours, setName, matches) {
  const [first] = trials;
  const href = linkTo("browser", { trial: first.item ?? first.row, set: setName, page: "" });
  const card = byId("trials").appendChild(element("article", "trial", element("div", "statement", link(href, first.statement))));
  if (first.item == null) return drawReply(card, first, series, colours);
  const firsts = PAIRED.flatMap((outcome) => trials.find((trial) => trial.outcome === outcome) ?? []);
  const ordered = distinct([...firsts, ...trials]);
  const [pair, others] = [ordered.slice(0, 2), ordered.slice(2)];
  const [shown, folded] = [element("div", "columns"), element("div", "columns")];
  card.append(...spoken(first.before), shown);
  const fold = element("details", "", element("summary", "", `More replies (${others.length})`), folded);
  if (others.length) card.append(Object.assign(fold, { open: others.some(matches) && !pair.some(matches) }));
  for (const trial of pair) drawReply(shown.appendChild(element("div", "")), trial, series, colours);
  for (const trial of others) drawReply(folded.appendChild(element("div", "")), trial, series, colours);
}

function chosenSeries(set, state) {
  const name = choose("series", labelled(set.series.map((one) => one.name)), state.get("series"), data.default_series);
  const named = set.series.filter((one) => one.name === name);
  const layers = named.map((one) => one.layer).sort((a, b) => a - b);
  const layer = choose("layer", labelled(layers), state.get("layer"), data.default_layer);
  const series = named.find((one) => `${one.layer}` === layer);
  series.values ??= series.logits.map(unpack);
  return series;
}

// From a trial's place to its colouring. Each fold's probe is standardised apart.
function colouringOfEach({ values, scorers }, shownAs) {
  const pools = scorers.map((scorer) => (shownAs === "standardised" ? scorer : 0));
  const of = (pool) => colouring(values.filter((one, at) => one && pools[at] === pool), { shownAs });
  const byPool = new Map(distinct(pools).map((pool) => [pool, of(pool)]));
  return (at) => byPool.get(pools[at]);
}

// Whether a trial passes the filters and the search, or is the one that is linked to.
function chosenTest(set, state) {
  const tests = Object.entries(FILTERS).map(([id, read]) => {
    // A card of several replies has several outcomes.
    const values = id === "outcome" && set.trials[0].item != null ? [] : set.trials.map(read);
    const wanted = choose(id, [["", "all"], ...labelled(values.filter(Boolean).sort())], state.get(id));
    return (trial) => !wanted || read(trial) === wanted;
  });
  const query = plain((byId("search").value = state.get("search") ?? "").trim());
  if (state.has("trial")) return (trial) => `${trial.item ?? trial.row}` === state.get("trial");
  return (trial) => trial.text.includes(query) && tests.every((test) => test(trial));
}

function drawBrowser(state) {
  if (drawn === `${state}`) return;
  drawn = `${state}`;
  const sets = Object.entries(SETS).filter(([name]) => data.sets[name]?.trials.length);
  const setName = choose("set", sets, state.get("set"));
  const set = data.sets[setName];
  const [series, matches] = [chosenSeries(set, state), chosenTest(set, state)];
  const cards = set.cards.filter((card) => card.some(matches));
  const shownAs = choose("as", Object.entries(SHOWN_AS), state.get("as"));
  const colours = colouringOfEach(series, shownAs);
  const pages = Math.max(Math.ceil(cards.length / PAGE_SIZE), 1);
  const page = Math.min(Math.max(parseInt(state.get("page")) || 1, 1), pages);
  const first = (page - 1) * PAGE_SIZE;
  const shown = cards.slice(first, first + PAGE_SIZE);

  byId("legend").replaceChildren(legend(colours(0), series.about ? series.name : `${series.name}, layer ${series.layer}`));
  byId("series-note").textContent = series.about ?? `Its threshold is a probability of ${rounded(series.threshold)}.`;
  byId("count").replaceChildren(cards.length ? `${first + 1} to ${first + shown.length} of ${cards.length}` : "No trial matches");
  if (state.has("trial")) byId("count").append(". ", link(linkTo("browser", { trial: "" }), "Show all"));
  byId("sample-note").textContent =
    set.trials.length < set.n_trials ? `This page holds ${set.trials.length} of the run's ${set.n_trials} replies. The tables and figures use them all.` : "";
  byId("trials").replaceChildren();
  for (const card of shown) drawCard(card, series, colours, setName, matches);
  for (const [id, next] of [["previous", page - 1], ["next", page + 1]]) {
    byId(id).disabled = next < 1 || next > pages;
    byId(id).onclick = () => {
      go("browser", { page: next });
      byId("legend").scrollIntoView();
      byId("trials").querySelector("a").focus({ preventScroll: true });
    };
  }
}

for (const id of ["series", "layer", "as"]) byId(id).onchange = () => go("browser", { [id]: byId(id).value });
for (const id of ["set", ...Object.keys(FILTERS)]) {
  byId(id).onchange = () => go("browser", { [id]: byId(id).value, page: "", trial: "" });
}
// A search is one step of the history, however many keys it takes.
byId("search").oninput = () => go("browser", { search: byId("search").value, page: "", trial: "" }, address().state.has("search"));
browser.querySelector("form").onsubmit = (event) => event.preventDefault();
redraws.push(drawBrowser);
