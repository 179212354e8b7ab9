// Replies side by side. What was said before them is shown once, if it is the same for all.

for (const root of document.querySelectorAll(".examples")) {
  const [colours, id] = [JSON.parse(root.dataset.colours), root.dataset.name];
  const rows = JSON.parse(root.firstElementChild.textContent);
  const host = element("div", "");
  const [choice, menu] = shownAsMenu((value) => go(id, { as: value }));
  root.append(...(colours.shownAs ? [choice] : []), host);
  let drawnAs;
  redraws.push((state) => {
    const shownAs = colours.shownAs && (SHOWN_AS[state.get("as")] ? state.get("as") : colours.shownAs);
    if (shownAs === drawnAs) return;
    menu.value = drawnAs = shownAs;
    const [byName, legends] = colouringsOf(rows.flatMap(([, view]) => view.texts), { ...colours, shownAs });
    host.replaceChildren(...legends);
    rows.forEach(([heading, { texts }], row) => {
      const openings = new Set(texts.filter((text) => text.before.length).map((text) => JSON.stringify(text.before)));
      const shared = openings.size === 1 ? JSON.parse([...openings][0]) : [];
      const [columns, place] = [element("div", "columns"), `${id}-${row + 1}`];
      const title = element("div", "statement", link(linkTo(place, {}), heading));
      host.append(Object.assign(element("article", "", title, ...spoken(shared), columns), { id: place }));
      for (const text of texts) {
        drawText(columns.appendChild(element("div", "")), text, byName, shared.length ? [] : text.before);
      }
    });
  });
}
