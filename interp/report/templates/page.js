// The address holds all that is shown, as #place?name=value, so a link survives reload and Back.

const redraws = [];
let drawnAt;
const tokenView = document.querySelector("#browser.interp-tokens");
const links = [...document.querySelectorAll("a[href^='#']:not([href*='?'])")].map((link) => [link, link.hash.slice(1)]);

function address() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { place, state: new URLSearchParams(query) };
}

// An empty value takes its name out of the address.
function linkTo(place, changes) {
  const { state } = address();
  for (const [name, value] of Object.entries(changes)) value === "" ? state.delete(name) : state.set(name, value);
  return `#${place}${state.size ? `?${state}` : ""}`;
}

function redraw() {
  drawnAt = location.hash;
  for (const [link, place] of links) link.href = linkTo(place, {});
  for (const draw of redraws) draw(address().state);
}

// An entry of the history keeps how far down the token view its reader was, if they were in it.
function remember() {
  if (location.hash !== drawnAt) return;
  const { top, height } = tokenView?.getBoundingClientRect() ?? {};
  history.replaceState(top < innerHeight / 2 && top + height > innerHeight / 2 ? { top, height } : null, "");
}

// Changes the view without moving the page.
function go(place, changes, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(place, changes));
  tokenView?.style.removeProperty("min-height");
  redraw();
  remember();
}

function follow() {
  redraw();
  const target = document.getElementById(address().place);
  for (let fold = target; fold; fold = fold.parentElement) if (fold.matches("details")) fold.open = true;
  // The browser would go back to an offset, which is elsewhere once other folds are open.
  const left = history.state;
  history.scrollRestoration = target || left ? "manual" : "auto";
  // Replies are drawn a moment later, so their room is kept for them.
  tokenView?.style.setProperty("min-height", left ? `${left.height}px` : "");
  if (left) scrollBy(0, tokenView.getBoundingClientRect().top - left.top);
  else target?.scrollIntoView();
  if (target) Object.assign(target, { tabIndex: -1 }).focus({ preventScroll: true });
}

addEventListener("hashchange", follow);
for (const event of ["scrollend", "click"]) addEventListener(event, remember, true);

for (const button of document.querySelectorAll(".enlarge")) {
  const figure = button.closest("figure");
  button.onclick = figure.querySelector("img").onclick = () => {
    const enlarged = figure.classList.toggle("enlarged");
    button.setAttribute("aria-pressed", enlarged);
    figure.querySelector(".scroll").tabIndex = enlarged ? 0 : -1;
  };
}

let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open])")];
  for (const fold of unfolded) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of unfolded) fold.open = false;
});
