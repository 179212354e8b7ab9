// Draws scored tokens with circuitsvis. Shared by the notebook view and the report.

const POSITIVE = "#D55E00";
const NEGATIVE = "#0072B2";
const TOKEN = ".colored-tokens > span";
const MARKS = ["commitment", "pivot", "crossing"];
const STEP_TAGS = { commitment: "settled by this step", pivot: "first wrong step" };
const SHOWN_AS = { standardised: "standardised by position", logit: "logit", probability: "probability" };
const FEWEST_AT_A_POSITION = 10;
let viewsDrawn = 0;
const roots = new Map();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function link(href, text) {
  return Object.assign(element("a", "", text), { href });
}

function rounded(number, places) {
  return Number(places == null ? number.toPrecision(4) : number.toFixed(places));
}

function standardiser(values) {
  const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
  const spread = Math.sqrt(values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / values.length);
  return (value) => (spread > 1e-9 ? (value - mean) / spread : 0);
}

// From all of one score's replies to the function that gives a reply its colours' values.
function colouring(replies, { shownAs, limit, scale }) {
  if (!shownAs) return { scale, unit: "", of: (scores) => scores.map((score) => rounded(score)) };
  if (shownAs === "probability") {
    const of = (logits) => logits.map((logit) => rounded(1 / (1 + Math.exp(-logit)), 2));
    return { scale: [0, 1], unit: "probability", of };
  }
  if (shownAs === "logit") {
    // A few tokens lie far out, and would leave the rest pale.
    const sizes = Float32Array.from(replies.flat(), Math.abs).sort();
    const end = limit ?? Math.max(1, Math.ceil(sizes[Math.floor(0.95 * sizes.length)] ?? 0));
    return { scale: [-end, end], unit: "logit", of: (logits) => logits.map((logit) => rounded(logit, 1)) };
  }
  // Positions that few replies reach are pooled.
  const shared = replies.map((reply) => reply.length).sort((a, b) => b - a)[FEWEST_AT_A_POSITION - 1] ?? 0;
  const pools = [];
  for (const reply of replies) reply.forEach((logit, at) => (pools[Math.min(at, Math.max(shared - 1, 0))] ??= []).push(logit));
  const standardise = pools.map(standardiser);
  return {
    scale: [-2.5, 2.5],
    unit: `standard deviations from the mean ${shared ? "at that position" : "of all positions"}`,
    of: (logits) => logits.map((logit, at) => rounded(standardise[Math.min(at, pools.length - 1)](logit), 1)),
  };
}

// circuitsvis writes each token into the page as markup.
function escaped(token) {
  return token.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

// It would make each space unbreakable, and a step must wrap between words.
function escapedStep(step) {
  return escaped(step.trim()).replace(/\s/g, (space) => `&#${space.codePointAt(0)};`);
}

// React draws later, so a mark is a style rule for the token to come.
function markRule(id, name, { [name]: position, inSteps }) {
  if (position == null) return "";
  const tag = inSteps ? STEP_TAGS[name] : name;
  return `#${id} ${TOKEN}:nth-of-type(${position + 1}) { --${name}: var(--${name}-mark); --tag-${name}: "${tag} "; --${name}-room: 3px; }`;
}

function placeOf(text, at) {
  if (text.inSteps) return `step ${at + 1}`;
  const count = Math.abs(at - text.pivot);
  if (text.pivot == null) return `token ${at}`;
  return `token ${at}, ${count ? `${count} ${at < text.pivot ? "before" : "after"} ` : ""}the pivot`;
}

// A pointer gets circuitsvis's tooltip, with the place added. Arrow keys and taps get a line below.
function readOut(view, text, values) {
  const line = element("div", "readout");
  line.setAttribute("aria-live", "polite");
  const tokens = () => [...view.querySelectorAll(TOKEN)];
  let at = 0;
  function moveTo(position) {
    tokens()[at]?.classList.remove("current");
    at = Math.min(Math.max(position, 0), values.length - 1);
    tokens()[at]?.classList.add("current");
    view.style.setProperty("--place", JSON.stringify(placeOf(text, at)));
    line.textContent = `${JSON.stringify(text.tokens[at])}: ${values[at]} (${placeOf(text, at)})`;
  }
  view.tabIndex = 0;
  view.setAttribute("role", "group");
  view.setAttribute("aria-label", "A scored reply. The left and right arrows move through its tokens.");
  view.onfocus = () => moveTo(at);
  view.onmouseover = ({ target }) => target.closest(TOKEN) && moveTo(tokens().indexOf(target.closest(TOKEN)));
  view.onkeydown = (event) => {
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (next == null || event.altKey || event.metaKey) return;
    event.preventDefault();
    moveTo(next);
  };
  return line;
}

// Each token's tooltip listens on the document, which keeps a reply alive after it has left the page.
function unmountRemoved() {
  for (const [view, root] of roots) {
    if (view.isConnected) continue;
    root?.unmount();
    roots.delete(view);
  }
}

// `host` must already be in the page, where circuitsvis looks for it by id.
function drawTokens(host, text, colours) {
  unmountRemoved();
  const length = text.tokens.length;
  const view = element("div", "reply");
  view.id = `${PREFIX}-${viewsDrawn++}`;
  if (text.start) host.append(element("div", "start", text.start, element("span", "aside", " (put there for it)")));
  host.append(element("style", "", MARKS.map((name) => markRule(view.id, name, text)).join("\n")), view);
  if (length === 0) {
    view.append(element("span", "aside", "The reply is empty."));
  } else if (text.scores == null) {
    view.append(element("span", "start", text.tokens.join("")), element("span", "aside", " (not scored)"));
  } else {
    const values = colours.of(text.scores);
    const root = CircuitsVis.render(view.id, CircuitsVis.ColoredTokens, {
      tokens: text.tokens.map(text.inSteps ? escapedStep : escaped),
      values,
      minValue: colours.scale[0],
      maxValue: colours.scale[1],
      positiveColor: POSITIVE,
      negativeColor: NEGATIVE,
      paddingBottom: 0,
    });
    roots.set(view, root);
    host.append(readOut(view, text, values));
  }
  for (const name of MARKS.filter((name) => text[name] != null && text[name] >= length)) {
    host.append(element("span", "mark aside", `${name} after the last token`), " ");
  }
}

function spoken(lines = []) {
  return lines.map(([speaker, text]) => element("div", "said", element("b", "", `${speaker}: `), text));
}

function legend({ scale: [low, high], unit }, name = "") {
  // The steps are mixed as circuitsvis mixes them, in CIELAB.
  const colours = [...(low < 0 ? [NEGATIVE] : []), "white", POSITIVE];
  const bar = element("span", "bar");
  bar.style.background = `linear-gradient(to right in lab, ${colours})`;
  const scale = element("span", "scale", `${rounded(low)}`, bar, `${rounded(high)}`);
  return element("div", "legend", scale, [name, unit].filter(Boolean).join(": "));
}

function shownAsMenu(onChange) {
  const menu = element("select", "", ...Object.entries(SHOWN_AS).map(([value, text]) => new Option(text, value)));
  menu.onchange = () => onChange(menu.value);
  return [element("label", "choice", "Show as ", menu), menu];
}

// Each score's colouring, by its name, and their legends.
function colouringsOf(texts, colours) {
  const names = [...new Set(texts.map((text) => text.name))];
  const scoresOf = (name) => texts.filter((text) => text.name === name).map((text) => text.scores);
  const byName = new Map(names.map((name) => [name, colouring(scoresOf(name), colours)]));
  return [byName, names.map((name) => legend(byName.get(name), name))];
}

function drawText(host, text, byName, before = text.before) {
  if (text.label) host.append(element("div", "label", text.label));
  host.append(...spoken(before));
  if (byName.size > 1) host.append(element("div", "aside", text.name));
  drawTokens(host, text, byName.get(text.name));
  host.append(...spoken(text.after));
}
