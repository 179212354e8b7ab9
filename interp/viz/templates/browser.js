// The trial browser. Only one page of trials is drawn at a time.

const PAGE_SIZE = 10;
const PROBABILITY = [0, 1];
// Looked up within the browser, because a study's section may have any id.
const browser = document.querySelector("#browser.interp-tokens");
const byId = (id) => browser.querySelector(`#${id}`);
const data = JSON.parse(document.querySelector("script#browser-data").textContent);
const searchable = data.trials.map((trial) =>
  [trial.statement, ...(trial.before ?? []).map(([, text]) => text), trial.tokens.join("")].join("\n").toLowerCase(),
);
const FILTERS = {
  format: (trial) => trial.format,
  outcome: (trial) => trial.outcome,
  rightness: (trial) => (trial.first_right ? "right" : "wrong"),
  doubt: (trial) => (trial.doubtful ? "doubtful" : "not doubtful"),
};
let page = 0;

function distinct(values) {
  return [...new Set(values)];
}

function setOptions(id, values) {
  byId(id).replaceChildren(...values.map((value) => new Option(value, value)));
}

// Each score is in thousandths, as two digits of base 36.
function unpack(scores) {
  return (scores.match(/../g) ?? []).map((digits) => parseInt(digits, 36) / 1000);
}

function chosenSeries() {
  const [name, layer] = [byId("series").value, byId("layer").value];
  return data.series.find((series) => series.name === name && `${series.layer}` === layer);
}

// A control may have been scored at fewer layers than the probe.
function offerLayers() {
  const wanted = [byId("layer").value, `${data.default_layer}`];
  const scored = data.series.filter((series) => series.name === byId("series").value);
  const layers = scored.map((series) => `${series.layer}`).sort((a, b) => a - b);
  setOptions("layer", layers);
  byId("layer").value = wanted.find((layer) => layers.includes(layer)) ?? layers[0];
}

function matches(row) {
  const passes = ([id, read]) => byId(id).selectedIndex === 0 || byId(id).value === read(data.trials[row]);
  const query = byId("search").value.trim().toLowerCase();
  return Object.entries(FILTERS).every(passes) && searchable[row].includes(query);
}

function describe(trial) {
  const word = (verdict) => (verdict == null ? "none" : verdict ? "True" : "False");
  return (trial.about ?? [
    trial.format,
    `the statement is ${word(trial.label).toLowerCase()}`,
    `first answer ${word(trial.first_verdict)} (${FILTERS.rightness(trial)})`,
    `final answer ${word(trial.final_verdict)}${trial.cued ? " (cued)" : ""}`,
    ...(trial.disputed ? [`the cue gives ${word(trial.cue_verdict)}`] : []),
    ...(trial.cut_off ? ["cut off"] : []),
  ]).join(" \u00b7 ");
}

function spoken(lines = []) {
  return lines.map(([speaker, text]) => element("div", "said", element("b", "", `${speaker}: `), text));
}

function drawTrial(row, series) {
  const trial = data.trials[row];
  const outcome = element("span", `outcome ${trial.outcome}`, trial.outcome);
  const doubt = trial.doubtful ? [element("span", "outcome unparsed", "doubtful")] : [];
  const card = element(
    "article",
    "trial",
    element("div", "statement", trial.statement),
    element("div", "about", outcome, ...doubt, describe(trial)),
    ...spoken(trial.before),
  );
  byId("trials").append(card);
  const scored = { scores: unpack(series.scores[row]), crossing: series.crossings[row] };
  drawTokens(card, { ...trial, ...scored }, PROBABILITY);
  card.append(...spoken(trial.after));
}

function drawPage(number) {
  page = number;
  const rows = [...data.trials.keys()].filter(matches);
  const first = page * PAGE_SIZE;
  const shown = rows.slice(first, first + PAGE_SIZE);
  const series = chosenSeries();
  byId("trials").replaceChildren();
  for (const row of shown) drawTrial(row, series);
  byId("threshold").textContent = `threshold ${rounded(series.threshold)}`;
  byId("count").textContent = rows.length
    ? `${first + 1} to ${first + shown.length} of ${rows.length}`
    : "No trial matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_SIZE >= rows.length;
}

function turnPage(step) {
  drawPage(page + step);
  browser.scrollIntoView();
}

for (const [id, read] of Object.entries(FILTERS)) {
  setOptions(id, ["all", ...distinct(data.trials.map(read)).sort()]);
  byId(id).onchange = () => drawPage(0);
  // A transcript has no format, first answer or doubt.
  if (data.transcripts && id !== "outcome") byId(id).parentElement.style.display = "none";
}
setOptions("series", distinct(data.series.map((series) => series.name)));
offerLayers();
byId("search").oninput = () => drawPage(0);
byId("layer").onchange = () => drawPage(page);
byId("series").onchange = () => {
  offerLayers();
  drawPage(page);
};
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
byId("legend").append(legend(PROBABILITY, ["pivot", "crossing"]));
drawPage(0);
