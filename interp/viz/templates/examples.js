// Replies side by side.

for (const host of document.querySelectorAll(".examples")) {
  const scale = JSON.parse(host.dataset.scale);
  const rows = JSON.parse(host.firstElementChild.textContent);
  host.append(legend(scale, marksIn(rows.flatMap(([, view]) => view.texts))));
  for (const [heading, view] of rows) {
    const columns = element("div", "columns");
    host.append(element("article", "", element("div", "statement", heading), columns));
    for (const text of view.texts) {
      const column = element("div", "", element("div", "label", text.label));
      columns.append(column);
      drawTokens(column, text, scale);
    }
  }
}
