// The address holds all that is shown, as #place?name=value, so a link survives reload and Back.

const redraws = [];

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
  for (const draw of redraws) draw(address().state);
}

// Changes the view without moving the page.
function go(place, changes, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(place, changes));
  redraw();
}

function follow() {
  redraw();
  const target = document.getElementById(address().place);
  for (let fold = target; fold; fold = fold.parentElement) if (fold.matches("details")) fold.open = true;
  // The browser would go back to an offset, which is elsewhere once other folds are open.
  history.scrollRestoration = target ? "manual" : "auto";
  target?.scrollIntoView();
}

addEventListener("hashchange", follow);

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
