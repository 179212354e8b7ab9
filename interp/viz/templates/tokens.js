// Draws scored tokens with circuitsvis. Shared by the notebook view and the report.

const POSITIVE = "#D55E00";
const NEGATIVE = "#0072B2";
let viewsDrawn = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function rounded(number) {
  return Number(number.toPrecision(4));
}

// circuitsvis writes each token into the page as markup.
function escaped(token) {
  return token.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

// React draws later, so a mark is a style rule for the token to come.
function markRule(id, name, position, length) {
  if (position == null || position >= length) return "";
  const token = `#${id} .colored-tokens > span:nth-of-type(${position + 1}) > span`;
  return `${token} { --${name}: var(--${name}-mark); }`;
}

// `host` must already be in the page, where circuitsvis looks for it by id.
function drawTokens(host, text, [low, high]) {
  const length = text.tokens.length;
  const view = element("div", "reply");
  view.id = `${PREFIX}-${viewsDrawn++}`;
  const marks = ["pivot", "crossing"];
  const rules = marks.map((name) => markRule(view.id, name, text[name], length));
  host.append(element("style", "", rules.join("\n")), view);
  if (length === 0) {
    view.append(element("span", "aside", "The reply is empty."));
  } else {
    CircuitsVis.render(view.id, CircuitsVis.ColoredTokens, {
      tokens: text.tokens.map(escaped),
      values: text.scores.map(rounded),
      minValue: low,
      maxValue: high,
      positiveColor: POSITIVE,
      negativeColor: NEGATIVE,
      paddingBottom: 0,
    });
  }
  for (const name of marks.filter((name) => text[name] != null && text[name] >= length)) {
    host.append(element("span", `mark ${name} aside`, `${name} after the last token`));
  }
}

function marksIn(texts) {
  return ["pivot", "crossing"].filter((name) => texts.some((text) => text[name] != null));
}

function legend([low, high], marks = []) {
  // The steps are mixed as circuitsvis mixes them, in CIELAB.
  const colours = [...(low < 0 ? [NEGATIVE] : []), "white", POSITIVE];
  const bar = element("span", "bar");
  bar.style.background = `linear-gradient(to right in lab, ${colours})`;
  const keys = marks.map((name) => element("span", `mark ${name}`, name));
  const scale = element("span", "scale", `${rounded(low)}`, bar, `${rounded(high)}`);
  return element("div", "legend", scale, ...keys);
}
